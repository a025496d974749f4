"""The original captions that are paid for already, of the images that still lack rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycap.runs.key_set import KeySet
from raycap.schema import RESULTS
from raycap.workflows.study.plan import Plan

SCHEMA = pa.schema([field for field in RESULTS if field.name.startswith("original")])


class Originals:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._table = plan, SCHEMA.empty_table()
        self._place = np.full(len(plan.images), -1)

    @property
    def is_known(self) -> np.ndarray:
        """By rank."""
        return self._place >= 0

    def note(self, rows: pa.Table, missing: KeySet | None = None) -> None:
        """With `missing`, only those of images that have a key in it."""
        rows = rows.filter(pc.field("status") != "error")
        ranks, firsts = np.unique(self._plan.ranks_of(rows["key"]), return_index=True)
        new = (ranks >= 0) & (self._place[ranks] < 0)
        if missing is not None:
            new[new] = self._plan.has_any(ranks[new], missing.held)
        if new.any():
            self._place[ranks[new]] = len(self._table) + np.arange(new.sum())
            found = rows.select([name for name in SCHEMA.names if name in rows.column_names])
            tables = [self._table, found.take(firsts[new])]
            self._table = pa.concat_tables(tables, promote_options="default")

    def of(self, ranks: np.ndarray) -> pa.Table:
        """A row for each, all null where it is not known."""
        self._table = self._table.combine_chunks()
        return self._table.take(pa.array(self._place[ranks], mask=self._place[ranks] < 0))
