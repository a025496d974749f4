"""run.json: what a run was asked to do, and whether a new request may continue it."""

import math
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import raycap
from raycap import plugins
from raycap.options import Options
from raycap.redaction import redact
from raycap.schema import FORMAT_VERSION

LIBRARIES = (
    *("ray", "torch", "transformers", "tokenizers", "pillow", "opencv-python-headless"),
    *("pycocotools", "numpy", "pandas", "pyarrow", "scipy"),
)
ANNOTATION_FILES = ("text", "instances", "captions", "groups")

Record = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(kind: str, spec: Options | Record, **details: Any) -> Record:
    versions = {"raycap": raycap.__version__, "python": platform.python_version()}
    for library in LIBRARIES:
        found = next(iter(metadata.distributions(name=library)), None)
        versions[library] = found.version if found else "not installed"
    record = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "state": "running",
        "started": now(),
        "spec": spec.as_json() if isinstance(spec, Options) else spec,
        **details,
        "plugins": plugins.in_use(),
        "versions": versions,
    }
    return without_secrets(record)


def without_secrets(record: Record) -> Record:
    """These two settings may hold a password, and no result depends on them."""
    spec = dict(record["spec"])
    if spec.get("address"):
        spec["address"] = redact(spec["address"])
    if spec.get("packages"):
        spec["packages"] = list(map(redact, spec["packages"]))
    return record | {"spec": spec}


def differences(stored: Record, asked: Record) -> list[str]:
    """What stops `asked` from continuing `stored`. More images or ablations do not."""
    if stored["kind"] != asked["kind"]:
        return [f"it was made by `raycap {stored['kind']}`"]
    if asked["kind"] == "score":
        return [] if stored["source"] == asked["source"] else [f"it is of {stored['source']}"]
    if asked["kind"] != "run":
        old, new = stored["model"], asked["model"]
        if asked["kind"] == "annotate":  # its files would be replaced by those of other images
            old, new = (r["model"] | {"images": r["spec"]["images"]} for r in (stored, asked))
            if _is_same("images", stored["spec"], asked["spec"]):
                new["images"] = old["images"]
        changed = sorted(name for name in old | new if old.get(name) != new.get(name))
        return [f"{name} was {old.get(name)!r}, now {new.get(name)!r}" for name in changed]
    old, new = (record["spec"] | record["model"] for record in (stored, asked))
    fixed = ["images", "seed", *(n for n in stored["model"] | asked["model"] if n != "name")]
    fixed += [name for name in ANNOTATION_FILES if old[name] is not None]
    changed = [name for name in fixed if not _is_same(name, old, new)]
    if (new["limit"] or math.inf) < min(old["limit"] or math.inf, stored["images"]):
        changed.append("limit")
    changed += [name for name in ("holds", "lacks") if not set(new[name]) <= set(old[name])]
    if new["categories"] and not set(new["categories"]) >= set(old["categories"] or ["all"]):
        changed.append("categories")
    found = [f"{name} was {old.get(name)!r}, now {new.get(name)!r}" for name in changed]
    if dropped := [name for name in stored["ablations"] if name not in asked["ablations"]]:
        found.append(f"ablations no longer asked for: {', '.join(dropped):.200}")
    return found


def _is_same(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """A file inside the run's folder moves with it."""
    before, now = old.get(name), new.get(name)
    if isinstance(before, str) and before.startswith(f"{old['out']}/"):
        return now in (before, new["out"] + before.removeprefix(old["out"]))
    return before == now
