"""`raycap score`: metrics, statistics and a report from captions that exist already."""

from collections.abc import Iterable

import pyarrow as pa

from raycap.datasets.image_table import ImageTable
from raycap.metrics.priors.store import open_priors
from raycap.metrics.scoring import Scorer, choose_metrics
from raycap.options import takes
from raycap.progress import progress
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult, continuing
from raycap.runs.record import Record, new_record
from raycap.schema import ImageRecord
from raycap.workflows.study.options import ScoreSpec
from raycap.workflows.study.pairs import attach_references, read_pairs
from raycap.workflows.study.reporting import sum_up
from raycap.workflows.study.rescoring import rescore

SHARD_ROWS = 20_000
# What a rescored run keeps of its source's record.
INHERITED = ("model", "categories", "problems", "ablations", "labels", "object_shape", "stops")


@takes(ScoreSpec)
def score(spec: ScoreSpec) -> RunResult:
    """`source` is a run's folder, or a table of `image_id`, `original` and `ablated`."""
    run, folder = RunFolder(spec.source), RunFolder(spec.out)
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
        rows = len(pairs)
        shards = (pairs.slice(start, SHARD_ROWS) for start in range(0, rows, SHARD_ROWS))

    record = _record(origin or {}, spec)
    if spec.captions:
        attach_references(images, record["spec"]["captions"])
        if without := sum(not image.references for image in images):
            record["problems"] = record["problems"] | {"captions: images with none": without}
    if record["spec"]["priors"]:
        open_priors(record["spec"]["priors"])
    references = {image.image_id: image.references for image in images}
    names = choose_metrics(spec.metrics, any(references.values()))
    scorer = Scorer(names, list(references.values()))
    record |= {"metrics": scorer.signatures, "images": len(images), "rows": {"made": rows}}

    with continuing(folder, record), progress(rows, "pairs") as advance:
        for name in folder.shard_names():
            folder.delete(name)
        folder.write_manifest(ImageTable.of(images).table)
        for shard in shards:
            by_row = [references[image_id] for image_id in shard["image_id"].to_pylist()]
            folder.add_shard(rescore(shard, scorer, by_row))
            advance(len(shard))
        return RunResult(folder.location, sum_up(folder, record | {"state": "finished"}))


def _record(origin: Record, spec: ScoreSpec) -> Record:
    stated = {"seed": 0, "priors": None} | origin.get("spec", {})
    stated |= {name: path for name in ("captions", "priors") if (path := getattr(spec, name))}
    inherited = {name: origin[name] for name in INHERITED if name in origin}
    inherited.setdefault("problems", {})
    record = new_record("score", stated, source=spec.source, **inherited)
    # The pictures are those of the source's regions and fills.
    drawing = {
        k: v for k, v in origin.get("plugins", {}).items() if k.startswith(("region", "fill"))
    }
    return record | {"plugins": record["plugins"] | drawing}
