"""`raycap score`: metrics, statistics and a report from captions that exist already."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

import pyarrow as pa

from raycap import storage
from raycap.analysis.priors_store import open_priors
from raycap.datasets.pairs import attach_references, read_pairs
from raycap.errors import InputError
from raycap.metrics.scoring import Scorer, choose_metrics
from raycap.pipelines.finishing import RunResult, finish
from raycap.progress import progress
from raycap.runs.folder import RECORD, RunFolder
from raycap.runs.record import Record, new_record
from raycap.schema import ImageRecord
from raycap.spec import split_names
from raycap.storage.outputs import output_folder
from raycap.tasks.rescoring import rescore

Path = str | os.PathLike[str]
SHARD_ROWS = 20_000
# What a rescored run keeps of its source's record.
INHERITED = ("model", "categories", "problems", "ablations", "labels", "object_shape")


def score(
    source: Path,
    out: Path,
    *,
    metrics: str | Sequence[str] | None = None,
    captions: Path | None = None,
    priors: Path | None = None,
) -> RunResult:
    """`source` is a run's folder, or a table of `image_id`, `original` and `ablated`."""
    run, folder = RunFolder(source), RunFolder(output_folder(out))
    _refuse_other_runs(folder, run.location)
    shards: Iterable[pa.Table]
    if origin := run.record() and run.finished_study():
        images = list(run.images().values())
        rows = sum(len(shard) for _, shard in run.shards(columns=["status"]))
        shards = (shard for _, shard in run.shards())
    else:
        pairs = read_pairs(run.location)
        labels = zip(
            *(pairs[c].to_pylist() for c in ("image_id", "file_name", "group")), strict=True
        )
        images = list({i: ImageRecord(i, name, group=group) for i, name, group in labels}.values())
        rows, shards = (
            len(pairs),
            (pairs.slice(i, SHARD_ROWS) for i in range(0, len(pairs), SHARD_ROWS)),
        )

    record = _record(origin or {}, run.location, captions=captions, priors=priors)
    if captions:
        attach_references(images, record["spec"]["captions"])
        if without := sum(not image.references for image in images):
            record["problems"] = record["problems"] | {"captions: images with none": without}
    if record["spec"]["priors"]:
        open_priors(record["spec"]["priors"])
    references = {image.image_id: image.references for image in images}
    names = choose_metrics(split_names(metrics), any(references.values()))
    scorer = Scorer(names, list(references.values()))
    record |= {"metrics": scorer.signatures, "images": len(images), "rows": {"made": rows}}

    with folder.writing(), progress(rows, "pairs") as advance:
        _refuse_other_runs(folder, run.location)
        folder.write_json(RECORD, record)
        for name in folder.shard_names():
            folder.delete(name)
        folder.write_manifest(images)
        for shard in shards:
            by_row = [references[image_id] for image_id in shard["image_id"].to_pylist()]
            folder.add_shard(rescore(shard, scorer, by_row))
            advance(len(shard))
        return finish(folder, record)


def _record(origin: Record, source: str, *, captions: Path | None, priors: Path | None) -> Record:
    spec = {"seed": 0, "priors": None} | origin.get("spec", {})
    spec |= {k: storage.absolute(v) for k, v in (("captions", captions), ("priors", priors)) if v}
    inherited = {name: origin[name] for name in INHERITED if name in origin}
    return new_record("score", source=source, spec=spec, **({"problems": {}} | inherited))


def _refuse_other_runs(folder: RunFolder, source: str) -> None:
    if (stored := folder.record()) is None:
        folder.refuse_foreign_files()
    elif stored["kind"] != "score" or stored["source"] != source:
        raise InputError(f"{folder.location} holds a different run; choose a new --out")
