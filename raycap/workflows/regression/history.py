"""history.json: the nights of one nightly evaluation, and its anchor."""

from datetime import UTC, datetime
from itertools import count
from typing import Any

from raycap import storage
from raycap.errors import InputError
from raycap.runs.folder import RECORD, RunFolder
from raycap.runs.record import now
from raycap.schema import FORMAT_VERSION

HISTORY, TREND, RUNS = "history.json", "index.html", "runs"
GOOD = ("passed", "accepted")

Night = dict[str, Any]


class History:
    """Read and changed only while the folder is claimed."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        stored = folder.read_versioned(HISTORY)
        for name in () if stored else (RECORD, TREND):
            if storage.read_if_present(folder.path(name)) is not None:
                raise InputError(
                    f"{folder.location}: no nightly history, but holds {name}; choose a new --out"
                )
        self.nights: list[Night] = stored["nights"] if stored else []
        self.anchor: str | None = stored["anchor"] if stored else None

    def run_of(self, name: str) -> str:
        return self.folder.path(RUNS, name)

    def begin(self) -> Night:
        for earlier in self.nights:
            if earlier["verdict"] == "running":  # its job is dead, since the claim is ours
                earlier |= {"verdict": "failed", "reasons": ["it was cut off"]}
        today, taken = datetime.now(UTC).date().isoformat(), {n["name"] for n in self.nights}
        names = (today if nth == 1 else f"{today}.{nth}" for nth in count(1))
        night: Night = {"name": next(n for n in names if n not in taken), "verdict": "running"}
        night |= {"started": now(), "model": None, "fingerprint": None, "reasons": []}
        night |= {"rows": {}, "values": {}, "compared": {}}
        self.nights.append(night)
        self.save()
        return night

    def baselines(self) -> dict[str, str]:
        """By role, the nights that a new one must not be worse than."""
        good = [night["name"] for night in self.nights if night["verdict"] in GOOD]
        found = {"last good": good[-1]} if good else {}
        return found | ({"anchor": self.anchor} if self.anchor and self.anchor != good[-1] else {})

    def accepted_health(self) -> dict[str, float]:
        """The anchor's shares of empty captions and the like, if the user accepted them."""
        for night in self.nights:
            if night["name"] == self.anchor and night["verdict"] == "accepted":
                checks = night.get("health", [])
                return night["values"] | {check["name"]: check["value"] for check in checks}
        return {}

    def reusable(self, fingerprint: str) -> list[str]:
        """The runs of this very captioner, from the latest back to one that was whole."""
        runs = []
        for night in reversed(self.nights):
            if (
                night["fingerprint"] == fingerprint
                and RunFolder(self.run_of(night["name"])).record()
            ):
                runs.append(self.run_of(night["name"]))
                if night["values"]:
                    break
        return runs

    def save(self) -> None:
        stored = {"format_version": FORMAT_VERSION, "anchor": self.anchor, "nights": self.nights}
        self.folder.write_json(HISTORY, stored)
