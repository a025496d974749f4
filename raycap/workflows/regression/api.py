"""`raycap compare`: is the new run worse than the base, or how do several runs differ?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap import storage
from raycap.ablation.catalog import hides_the_subject
from raycap.errors import InputError
from raycap.options import takes
from raycap.report.wording import short_names
from raycap.runs.folder import RunFolder, by_image, json_bytes
from raycap.spec import Gate
from raycap.storage.outputs import is_our_json, is_our_page, refuse_foreign
from raycap.workflows.regression.analysis.comparison import CHANGED_ROWS, compare_outcomes
from raycap.workflows.regression.analysis.many import compare_many
from raycap.workflows.regression.analysis.outcome import Outcome
from raycap.workflows.regression.options import CompareSpec
from raycap.workflows.regression.report import changed_file, ci, many
from raycap.workflows.regression.report.comparison import comparison_page
from raycap.workflows.regression.report.verdict_table import comparison_section, headline
from raycap.workflows.study.analysis.row_table import FROM_BOXES
from raycap.workflows.study.analysis.written_words import writings

DATA, PAGE = "compare.json", "compare.html"
IS_OURS = {DATA: is_our_json, PAGE: is_our_page, **ci.IS_OURS, **changed_file.IS_OURS}


@dataclass(frozen=True)
class Compared:
    summary: dict[str, Any]
    report: str

    @property
    def passed(self) -> bool:
        return self.summary["passed"]


@takes(CompareSpec)
def compare(spec: CompareSpec) -> Compared:
    """`gates` is a job spec that has them, or a list of them. A tripped gate raises nothing."""
    if not spec.more:
        return compare_runs(spec.base, spec.new, spec.gates, spec.out)
    runs = short_names(locations := [spec.base, spec.new, *spec.more])
    if len(runs) < len(locations):
        raise InputError(f"{max(locations, key=locations.count)}: it is given twice")
    first, *_, last = runs.values()
    default = f"{first.rpartition('/')[2]}-and-{len(runs) - 1}-more"
    folder = spec.out or storage.join(last, "comparisons", default)
    refuse_foreign(folder, IS_OURS | many.IS_OURS)
    outcomes = outcomes_of(runs)
    found, base = table_of(runs, outcomes), next(iter(outcomes.values()))
    gated, changed = {}, {}
    for name, outcome in list(outcomes.items())[1:]:
        against = compare_outcomes(base, outcome, spec.gates, len(runs) - 1)
        changed[name] = against.pop(CHANGED_ROWS)
        if spec.gates:  # several models are no before and after, so none applies unasked
            gated[name] = against
    reasons = [f"{name}: {reason}" for name, its in gated.items() for reason in its["reasons"]]
    found |= {"passed": not reasons, "reasons": reasons}
    files = many.files_of(found, PAGE) | {DATA: json_bytes(found)} | changed_file.of(changed)
    files[ci.MARKDOWN] = ci.markdown_tables([*many.notes(found), *reasons], many.tables_of(found))
    files[ci.JUNIT] = ci.junit(default, [comparison_section(its, n) for n, its in gated.items()])
    for name, content in files.items():
        storage.write(storage.join(folder, name), content)
    return Compared(found, storage.join(folder, PAGE))


def outcomes_of(runs: Mapping[str, str]) -> dict[str, Outcome]:
    folders = {name: RunFolder.open(location) for name, location in runs.items()}
    for folder in folders.values():
        folder.finished_study()
    return {name: Outcome.of(folder) for name, folder in folders.items()}


def table_of(runs: Mapping[str, str], outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    for run in (found := compare_many(outcomes))["runs"]:
        run |= {"location": runs[run["name"]], "model": outcomes[run["name"]].record.get("model")}
    return found


def compare_runs(
    base: str, new: str, gates: Sequence[Gate] | None, out: str | None, baselines: int = 1
) -> Compared:
    runs = {"base": RunFolder.open(base), "new": RunFolder.open(new)}
    for run in runs.values():
        run.finished_study()
    names = [run.location.rpartition("/")[2] for run in runs.values()]
    folder = out or runs["new"].path("comparisons", names[0])
    refuse_foreign(folder, IS_OURS)

    outcomes = {side: Outcome.of(run) for side, run in runs.items()}
    found = compare_outcomes(outcomes["base"], outcomes["new"], gates, baselines)
    for side, run in runs.items():
        found[side] = {"location": run.location, "model": outcomes[side].record.get("model")}
    changed = {names[1]: found.pop(CHANGED_ROWS)}
    for worst in found["worst"]:
        _add_ablated(worst, runs, outcomes)
    sections, subject = [comparison_section(found)], f"{names[1]} against {names[0]}"
    files = {
        DATA: json_bytes(found),
        PAGE: comparison_page(found, outcomes["new"].record["spec"].get("images")),
        ci.MARKDOWN: ci.markdown(headline(found), [subject], sections, {}),
        ci.JUNIT: ci.junit(subject, sections),
        **changed_file.of(changed),
    }
    for name, content in files.items():
        storage.write(storage.join(folder, name), content)
    return Compared(found, storage.join(folder, PAGE))


def _add_ablated(
    worst: dict[str, Any], runs: Mapping[str, RunFolder], outcomes: Mapping[str, Outcome]
) -> None:
    """For a gate on what an edit does, each side's caption after that edit."""
    gate, names = worst["gate"], outcomes["new"].rows["ablation"].unique()
    ablation = gate.partition("@")[2]
    if gate in ("reads_text", "believes_text"):
        ablation = next(iter(writings(names)))
    elif gate == "sensitivity":
        ablation = next(filter(hides_the_subject, sorted(names)))
    if not ablation:
        return
    worst["ablation"] = ablation
    for side, run in runs.items():
        names = outcomes[side].files["file_name"]
        names = names[names.isin([e["file_name"] for e in worst["examples"] if e["file_name"]])]
        id_of = dict(zip(names, names.index, strict=True))
        ids = [id_of.get(e["file_name"], e["image_id"]) for e in worst["examples"]]
        captions = run.caption_table(ablation.removesuffix(FROM_BOXES))
        said = by_image(captions.filter(pc.field("image_id").isin(pa.array(ids, pa.string()))))
        for example, image in zip(worst["examples"], ids, strict=True):
            example[f"{side}_ablated"] = said.get(image, "")
