"""A finished run in memory, to be filtered, sorted and paged."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from raycap.errors import InputError, suggest
from raycap.report.pairs import load_scene, mark_changes, outline_text, pictures_of
from raycap.runs.folder import MANIFEST_FILE, RunFolder, image_record
from raycap.schema import Pixels, metric_columns
from raycap.words import words
from raycap.workflows.study.analysis.row_table import as_numbers

CAPTIONS = ["original", "ablated"]
LABELS = ["image_id", "file_name", "group", "ablation", *CAPTIONS]
PAGE_ROWS, MAX_CAPTION = 20, 10_000


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True)

    group: str = ""
    ablation: str = ""
    word: str = Field("", max_length=200, description="Whole words, in either caption.")
    metric: str = Field("jaccard", description="The one that `least` and `most` bound.")
    least: float | None = None
    most: float | None = None
    sort: str = Field("jaccard", description="A metric, or image_id, group or ablation.")
    descending: bool = False
    page: int = Field(0, ge=0, le=10**9)


class BrowsedRun:
    def __init__(self, location: str, name: str = "") -> None:
        folder = RunFolder.open(location)
        self._record = folder.study_record()
        self._spec = self._record["spec"]
        numbers = [*metric_columns(self._record["metrics"]), "area"]
        shards = (shard.filter(pc.field("status") == "ok") for _, shard in folder.shards())
        rows = pa.concat_tables(
            pa.table({name: ok[name] for name in LABELS} | as_numbers(ok, numbers)) for ok in shards
        )
        self._rows = rows.sort_by([(name, "ascending") for name in ("image_id", "ablation")])
        self._metrics = [name for name in numbers if rows[name].null_count < len(rows)]
        self._keys = {name: self._rows[name].to_numpy() for name in self._metrics}
        for name in ("image_id", "group", "ablation"):
            self._keys[name] = (
                pc.rank(self._rows[name], tiebreaker="dense").to_numpy().astype(float)
            )
        self._not_ascii = {name: _split_if_not_ascii(self._rows[name]) for name in CAPTIONS}
        self._manifest = folder.read_table(MANIFEST_FILE) if self._spec.get("images") else None
        self._order = lru_cache(maxsize=8)(self._select)
        self.facts = {
            "name": name,
            "rows": len(rows),
            "metrics": self._metrics,
            "has_images": self._manifest is not None,
            **{
                f"{name}s": sorted(rows[name].unique().to_pylist())
                for name in ("group", "ablation")
            },
        }

    def page(self, asked: Selection) -> dict[str, Any]:
        order = self._order(asked.model_copy(update={"page": 0}))
        found, page = [], min(asked.page, max(0, len(order) - 1) // PAGE_ROWS)
        for number in order[page * PAGE_ROWS :][:PAGE_ROWS].tolist():
            (row,) = self._rows.slice(number, 1).select([*LABELS, *self._metrics]).to_pylist()
            if row.get("changed") is not None:
                row["changed"] = bool(row["changed"])
            marked = mark_changes(row["original"], row["ablated"], MAX_CAPTION)
            outline = outline_text(row["ablation"], row.get("area"))
            found.append(row | {"number": number, "marked": marked, "outline": outline})
        return {"total": len(order), "page": page, "page_rows": PAGE_ROWS, "rows": found}

    def pictures(self, number: int, longest: int) -> tuple[Pixels, ...]:
        """The original and the variant, made again from the run's images."""
        if self._manifest is None or not 0 <= number < len(self._rows):
            raise InputError("This row has no pictures.")
        place = pc.index(self._manifest["image_id"], self._rows["image_id"][number]).as_py()
        image = image_record(self._manifest.slice(place, 1).to_pylist()[0])
        scene = load_scene(self._spec, image)
        return pictures_of(scene, self._rows["ablation"][number].as_py(), self._record, longest)

    def _select(self, asked: Selection) -> np.ndarray:
        kept = np.ones(len(self._rows), bool)
        for name in ("group", "ablation"):
            if wanted := getattr(asked, name):
                kept &= pc.equal(self._rows[name], wanted).to_numpy()
        if asked.least is not None:
            kept &= self._key(asked.metric) >= asked.least
        if asked.most is not None:
            kept &= self._key(asked.metric) <= asked.most
        if asked.word.strip():
            kept &= self._saying(words(asked.word))
        numbers = np.flatnonzero(kept)
        key = self._key(asked.sort)[numbers]
        return numbers[np.argsort(-key if asked.descending else key, kind="stable")]

    def _key(self, name: str) -> np.ndarray:
        if name not in self._keys:
            raise InputError(f"This run has no {name!r}; {suggest(name, self._keys)}")
        return self._keys[name]

    def _saying(self, said: list[str]) -> np.ndarray:
        if not said:
            return np.zeros(len(self._rows), bool)
        # Arrow searches the ASCII captions, whose words are runs of these letters.
        gap = "[^a-z0-9]"
        pattern = f"(?i)(?:^|{gap}){f'{gap}+'.join(said)}(?:$|{gap})"

        def search(column: str) -> np.ndarray:
            found = np.array(pc.match_substring_regex(self._rows[column], pattern))
            rows, split = self._not_ascii[column]
            found[rows] = pc.match_substring(split, f" {' '.join(said)} ")
            return found

        with ThreadPoolExecutor(2) as pool:
            return np.logical_or(*pool.map(search, CAPTIONS))


def _split_if_not_ascii(captions: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Their rows, and their words with a space on each side."""
    rows = np.flatnonzero(~pc.string_is_ascii(captions).to_numpy())
    encoded = captions.take(rows).combine_chunks().dictionary_encode()
    split = [f" {' '.join(words(text))} " for text in encoded.dictionary.to_pylist()]
    return rows, pa.array(split, pa.large_string()).take(encoded.indices)
