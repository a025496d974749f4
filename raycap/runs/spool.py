"""A run whose shards are fetched once, however often they are gone through."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import feather

from raycap.errors import StorageError, first_line
from raycap.memory import release_unused
from raycap.runs.folder import RESULTS, RunFolder


class _Spooled(RunFolder):
    def __init__(self, folder: RunFolder, files: dict[str, Path]) -> None:
        vars(self).update(vars(folder))  # with its claim, so it can be written to
        self._files = files

    def shards(
        self,
        kind: str = RESULTS,
        columns: Sequence[str] | None = None,
        without: Collection[str] = (),
    ) -> Iterator[tuple[str, pa.Table]]:
        assert kind == RESULTS
        for name, path in self._files.items():
            with pa.OSFile(str(path)) as file:  # `feather` would ignore the chosen allocator
                shard = pa.ipc.open_file(file).read_all()
            yield name, shard if columns is None else shard.select(columns)


@contextmanager
def spooled(folder: RunFolder, without: Collection[str]) -> Iterator[RunFolder]:
    """Its rows, less some columns, wait in temporary files."""
    with TemporaryDirectory(prefix="raycap-") as scratch:
        files = {}
        for number, (name, shard) in enumerate(folder.shards(without=without)):
            files[name] = Path(scratch, str(number))
            try:
                feather.write_feather(shard, files[name])
            except OSError as error:
                raise StorageError(f"{scratch}: cannot write ({first_line(error)})") from error
        release_unused()
        yield _Spooled(folder, files)
