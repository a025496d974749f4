"""A run to be filtered, sorted and paged. Its captions stay in its shards."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from raycap.errors import InputError, suggest
from raycap.report.pairs import load_scene, mark_changes, outline_text, pictures_of
from raycap.runs.folder import SHARDS_AHEAD, RunFolder
from raycap.schema import FOR_RESUMING, RESULTS, Pixels, Row, metric_columns
from raycap.words import words
from raycap.workflows.study.analysis.row_table import as_numbers

CAPTIONS = ["original", "ablated"]
SORTING = ["image_id", "group", "ablation"]
LABELS = [*SORTING, "file_name", *CAPTIONS]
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
    """Its `ok` rows are numbered by image and ablation. It holds where each is, and its labels."""

    def __init__(self, location: str, name: str = "") -> None:
        self._folder = RunFolder.open(location)
        self._record = self._folder.study_record()
        self._has_images = bool(self._record["spec"].get("images"))
        numbers = [*metric_columns(self._record["metrics"]), "area"]
        self._sizes: dict[str, int] = {}
        tables, present = [], set()
        for shard_name, shard in self._folder.shards(without=[*FOR_RESUMING, *CAPTIONS]):
            self._sizes[shard_name] = len(shard)
            tables.append(shard.select(["status", *SORTING]))
            ok = as_numbers(shard.filter(pc.field("status") == "ok"), numbers)
            present |= {name for name, values in ok.items() if values.null_count < len(values)}
        rows = pa.concat_tables(tables)
        order = pc.sort_indices(rows, [("image_id", "ascending"), ("ablation", "ascending")])
        self._places = order.filter(pc.equal(rows["status"].take(order), "ok")).to_numpy()
        self._starts = np.cumsum([0, *self._sizes.values()], dtype=self._places.dtype)
        rows = rows.take(self._places)
        self._metrics = [name for name in numbers if name in present]
        self._ranks = {n: pc.rank(rows[n], tiebreaker="dense").to_numpy() for n in SORTING}
        self._names = {n: sorted(rows[n].unique().to_pylist()) for n in ("group", "ablation")}
        self._order = lru_cache(maxsize=4)(self._select)
        self._key = lru_cache(maxsize=4)(self._read_key)
        self.facts = {
            "name": name,
            "rows": len(rows),
            "metrics": self._metrics,
            "has_images": self._has_images,
            **{f"{column}s": names for column, names in self._names.items()},
        }

    def page(self, asked: Selection) -> dict[str, Any]:
        order = self._order(asked.model_copy(update={"page": 0}))
        found, page = [], min(asked.page, max(0, len(order) - 1) // PAGE_ROWS)
        numbers = order[page * PAGE_ROWS :][:PAGE_ROWS].tolist()
        for number, row in zip(numbers, self._rows(numbers), strict=True):
            if row.get("changed") is not None:
                row["changed"] = bool(row["changed"])
            marked = mark_changes(row["original"], row["ablated"], MAX_CAPTION)
            outline = outline_text(row["ablation"], row.get("area"))
            found.append(row | {"number": number, "marked": marked, "outline": outline})
        return {"total": len(order), "page": page, "page_rows": PAGE_ROWS, "rows": found}

    def pictures(self, number: int, longest: int) -> tuple[Pixels, ...]:
        """The original and the variant, made again from the run's images."""
        if not (self._has_images and 0 <= number < len(self._places)):
            raise InputError("This row has no pictures.")
        (row,) = self._rows([number])
        (image,) = self._folder.each_image(only=[row["image_id"]])
        scene = load_scene(self._record["spec"], image)
        return pictures_of(scene, row["ablation"], self._record, longest)

    def _read(self, name: str, columns: Sequence[str]) -> pa.Table:
        """A metric that is newer than the shard is left out."""
        others = {*RESULTS.names, *self._metrics}.difference(columns)
        shard = self._folder.read_table(name, without=others)
        if len(shard) != self._sizes[name]:
            raise InputError("This run has changed. Start the explorer again to see it.")
        return shard

    def _rows(self, numbers: Sequence[int]) -> list[Row]:
        places = self._places[numbers]
        shards, names = self._starts.searchsorted(places, "right") - 1, list(self._sizes)

        def rows_in(shard: int) -> dict[int, Row]:
            its = places[shards == shard]
            rows = self._read(names[shard], [*LABELS, *self._metrics]).take(
                its - self._starts[shard]
            )
            rows = pa.table({name: rows[name] for name in LABELS} | as_numbers(rows, self._metrics))
            return dict(zip(its, rows.to_pylist(), strict=True))

        with ThreadPoolExecutor(SHARDS_AHEAD) as pool:
            found = ChainMap(*pool.map(rows_in, set(shards)))
        return [found[place] for place in places]

    def _scan(self, columns: Sequence[str], of: Callable[[pa.Table], Any]) -> np.ndarray:
        """A value for each row, from a few shards at a time."""
        with ThreadPoolExecutor(SHARDS_AHEAD) as pool:
            values = pool.map(lambda name: of(self._read(name, [*columns, "status"])), self._sizes)
            return np.concatenate(list(values))[self._places]

    def _select(self, asked: Selection) -> np.ndarray:
        kept = np.ones(len(self._places), bool)
        for column, names in self._names.items():
            if wanted := getattr(asked, column):
                kept &= self._ranks[column] == (names.index(wanted) + 1 if wanted in names else 0)
        if asked.least is not None:
            kept &= self._key(asked.metric) >= asked.least
        if asked.most is not None:
            kept &= self._key(asked.metric) <= asked.most
        if asked.word.strip():
            said = words(asked.word)
            kept &= self._scan(CAPTIONS, partial(_saying, said)) if said else False
        numbers = np.flatnonzero(kept)
        key = self._key(asked.sort)[numbers]
        return numbers[np.argsort(-key if asked.descending else key, kind="stable")]

    def _read_key(self, name: str) -> np.ndarray:
        if name in self._ranks:
            return self._ranks[name].astype(float)
        if name not in self._metrics:
            hint = suggest(name, [*self._metrics, *self._ranks])
            raise InputError(f"This run has no {name!r}; {hint}")
        return self._scan([name], lambda shard: np.array(as_numbers(shard, [name])[name], float))


def _saying(said: list[str], shard: pa.Table) -> np.ndarray:
    """Whether either caption has these words in a row."""
    # Arrow searches the ASCII captions, whose words are runs of these letters.
    gap, found = "[^a-z0-9]", np.zeros(len(shard), bool)
    pattern = f"(?i)(?:^|{gap}){f'{gap}+'.join(said)}(?:$|{gap})"
    for column in CAPTIONS:
        captions = shard[column].fill_null("")
        has_them = np.array(pc.match_substring_regex(captions, pattern), bool)
        others = np.flatnonzero(~np.array(pc.string_is_ascii(captions), bool))
        for row, text in zip(others, captions.take(others).to_pylist(), strict=True):
            has_them[row] = f" {' '.join(said)} " in f" {' '.join(words(text))} "
        found |= has_them
    return found
