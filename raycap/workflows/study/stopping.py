"""`--until-decided`: which rows the next look needs, and when there is none left to make."""

import logging
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.names import NOISE
from raycap.runs.record import Record
from raycap.schema import Row
from raycap.stats import MIN_IMAGES
from raycap.workflows.study.analysis.row_table import in_order, narrowed, ok_rows, with_shapes_apart
from raycap.workflows.study.analysis.sequential import Look, is_decided, questions, verdict_at
from raycap.workflows.study.plan import Plan

log = logging.getLogger(__name__)

# A graph takes seconds to start, so it is given images for a sample this many times the next one.
AHEAD = 4


class Stopping:
    """Every choice rests on whole prefixes of the seeded order, so on nothing about the workers."""

    def __init__(
        self, plan: Plan, record: Record, schema: pa.Schema, *, is_opaque: bool, is_exact: bool
    ) -> None:
        self._plan, self._record, self._schema = plan, record, schema
        self._order = pd.Index(plan.images.table["image_id"].to_pandas())
        table = plan.labels(np.flatnonzero(plan.rows.ablation_of < len(plan.ablations))).to_pandas()
        self._questions = questions(table, len(plan.images))
        self.sizes = sorted({look["images"] for q in self._questions.values() for look in q.looks})
        self._judged = {name for q in self._questions.values() for name in q.ablations}
        ranks = np.arange(len(plan.images))
        self._bears = {name: np.isin(ranks, q.ranks) for name, q in self._questions.items()}
        # Its captions may be paid for, so none is made that a look has not asked for.
        self._ahead = 1 if is_opaque else AHEAD
        # Exact log-probabilities have no noise floor to find.
        noisy = np.flatnonzero(np.any(list(self._bears.values()), axis=0))[:MIN_IMAGES].tolist()
        self._noisy = set(noisy if is_opaque or not is_exact else ())
        self.stops: dict[str, Look] = {}
        self.missing: set[str] = set()
        """The keys that the next look still needs."""
        self._size = 0
        self._stored: set[str] = set()
        self._tables: list[pa.Table] = []
        self._early: dict[str, Row] = {}

    @property
    def has_questions(self) -> bool:
        return bool(self._questions)

    def begin(self, shards: Iterable[pa.Table]) -> None:
        """Takes again every look that the stored rows allow."""
        self.stops.clear()
        self.missing.clear()
        self._size, self._stored, self._tables = 0, set(), []
        for shard in shards:
            self._note(shard.filter(~pc.field("retry")))
        self._advance()

    def take(self, rows: Iterable[Row], commit: Callable[[Iterable[Row]], list[Row]]) -> bool:
        """Commits only the rows that a look has asked for. False if the work ahead has changed."""
        self._early |= {row["key"]: row for row in rows}
        stopped = len(self.stops)
        while due := [self._early.pop(key) for key in sorted(self.missing & self._early.keys())]:
            self._note(pa.Table.from_pylist(commit(due), self._schema))
            self._advance()
        return len(self.stops) == stopped

    def work_ahead(self) -> np.ndarray:
        """Marks the plan's rows that are to be made now."""
        later = range(self._size, min(self._ahead * self._size, len(self._order)))
        keys = {key for rank in later for key in self._wanted(rank)} - self._stored
        wanted = np.array(list((keys | self.missing) - self._early.keys()), "S")
        marked = np.zeros(len(self._plan.keys), bool)
        marked[self._plan.keys.places(wanted)] = True
        return marked

    def _wanted(self, rank: int) -> list[str]:
        """Ablations that bear on no verdict go along, on the images that are taken anyway."""
        asking = [n for n, bears in self._bears.items() if n not in self.stops and bears[rank]]
        asked = {ablation for name in asking for ablation in self._questions[name].ablations}
        return [
            key
            for key, ablation in self._plan.rows.variants(rank).items()
            if asked and ablation and (ablation != NOISE or rank in self._noisy)
            if ablation.name in asked or ablation.name not in self._judged
        ]

    def _note(self, rows: pa.Table) -> None:
        self._stored.update(rows["key"].to_pylist())
        self._tables.append(narrowed(with_shapes_apart(rows, self._record), self._record))

    def _advance(self) -> None:
        while not self.missing:
            self._look()
            if len(self.stops) == len(self._questions):
                return
            size = next(size for size in self.sizes if size > self._size)
            wanted = (key for rank in range(self._size, size) for key in self._wanted(rank))
            self.missing.update(key for key in wanted if key not in self._stored)
            self._size = size

    def _look(self) -> None:
        due = {
            name: look
            for name, question in self._questions.items()
            for look in question.looks
            if look["images"] == self._size and name not in self.stops
        }
        rows = ok_rows(in_order(self._tables)) if due else None
        for name, look in due.items():
            verdict = verdict_at(name, look, rows, self._order)
            if is_decided(verdict) or look is self._questions[name].looks[-1]:
                self.stops[name] = look
                if verdict:
                    log.info("%s: %s, on %d images", name, verdict["verdict"], verdict["n"])
