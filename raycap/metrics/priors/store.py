"""Stored priors: `words.parquet`, `pairs.parquet`, and `priors.json`, which is written last."""

import io
import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raycap import storage
from raycap.ablation.catalog import hides_the_subject, where_ablation
from raycap.datasets.caption_files import read_caption_blocks
from raycap.errors import InputError, first_line
from raycap.metrics.priors.counts import WordCounts
from raycap.metrics.priors.probabilities import PairTables, Priors
from raycap.runs.folder import PARQUET_OPTIONS, RunFolder, open_parquet, parquet_bytes
from raycap.schema import FORMAT_VERSION
from raycap.words import STOP_WORDS

HEADER, WORDS, PAIRS = "priors.json", "words.parquet", "pairs.parquet"


def write_priors(
    folder: str,
    counted: WordCounts,
    phrases: Sequence[str],
    sources: Sequence[str],
    min_count: int = 1,
) -> None:
    tables = PairTables(counted, min_count)
    pairs, writer = io.BytesIO(), None
    for table in tables:  # each is a row group, so that one term can be read alone
        writer = writer or pq.ParquetWriter(pairs, table.schema, **PARQUET_OPTIONS)
        writer.write_table(table)
    if writer:
        writer.close()
    counts = pa.array(tables.counts.values(), pa.int64())
    alone = {"word": pa.array(tables.counts, pa.string()), "count": counts}
    alone["probability"] = counts.to_numpy() / max(1, counted.captions)
    header = {
        "format_version": FORMAT_VERSION,
        "captions": counted.captions,
        "sources": list(sources),
        "min_count": min_count,
        "phrases": list(phrases),
        "stop_words": sorted(STOP_WORDS),
    }
    storage.delete(storage.join(folder, HEADER))
    storage.write(storage.join(folder, PAIRS), pairs.getvalue())
    storage.write(storage.join(folder, WORDS), parquet_bytes(pa.table(alone)))
    storage.write(storage.join(folder, HEADER), json.dumps(header, indent=1).encode())


def read_priors(folder: str) -> Priors | None:
    """None if `folder` holds no stored priors."""
    if (stored := storage.read_if_present(storage.join(folder, HEADER))) is None:
        return None
    try:
        header = json.loads(stored)
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder}: written by a newer raycap; upgrade to read it")
        facts = header["captions"], header["phrases"], header["min_count"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: damaged priors ({first_line(error)})") from None

    with open_parquet(storage.join(folder, WORDS)) as file:
        alone = file.read().to_pydict()
    data = storage.read(location := storage.join(folder, PAIRS))

    def pairs_of(term: str) -> pa.Table:
        with open_parquet(location, data) as pairs:
            groups = map(pairs.metadata.row_group, range(pairs.num_row_groups))
            ranges = [group.column(0).statistics if group.num_rows else None for group in groups]
            wanted = [
                i
                for i, r in enumerate(ranges)
                if not (r and r.has_min_max) or r.min <= term <= r.max
            ]
            return pairs.read_row_groups(wanted).filter(pc.field("given") == term)

    counts = dict(zip(alone["word"], alone["count"], strict=True))
    return Priors(facts[0], counts, pairs_of, *facts[1:])


def count_source(location: str, phrases: Sequence[str], column: str | None = None) -> WordCounts:
    """One caption file, or a run: each image's original caption, or by `column` the ablated."""
    if (run := RunFolder(location)).record():
        run.finished_study()
        return count_run(run, phrases, column)
    blocks = read_caption_blocks(location, column)
    return WordCounts.merged(WordCounts.of(block, phrases) for block in blocks)


def count_run(run: RunFolder, phrases: Sequence[str], column: str | None) -> WordCounts:
    if column in (None, "original"):
        blocks = (batch["caption"] for batch in run.caption_table().to_batches(1 << 16))
    elif column == "ablated":
        blocks = (ablated_captions(shard) for _, shard in run.shards())
    else:
        raise InputError(f"--column: a run has original and ablated captions, not {column!r}")
    return WordCounts.merged(WordCounts.of(block, phrases) for block in blocks)


def ablated_captions(shard: pa.Table) -> pa.Array:
    """Those of controls and of written words are left out."""
    studied = shard.filter(where_ablation(shard, hides_the_subject))
    return studied.filter(pc.field("status") == "ok")["ablated"].combine_chunks()


def open_priors(location: str, phrases: Sequence[str] = ()) -> Priors:
    """Stored priors, or those of one caption file."""
    found = read_priors(location) or Priors.of(count_source(location, phrases), phrases)
    if not found.counts:
        raise InputError(f"{location}: it holds no captions")
    return found
