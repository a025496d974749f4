"""A study's summary.json and report.html, from its stored rows."""

from typing import Any

from raycap.errors import InputError
from raycap.options import takes
from raycap.runs.folder import RECORD, REPORT, SUMMARY, RunFolder
from raycap.runs.lifecycle import RunResult
from raycap.runs.record import Record
from raycap.runs.spool import spooled
from raycap.schema import FOR_RESUMING
from raycap.workflows.study.options import ReportSpec


@takes(ReportSpec)
def write_report(spec: ReportSpec) -> RunResult:
    """Writes a run's summary.json and report.html again, from its stored rows."""
    folder = RunFolder.open(spec.run)
    with folder.writing():
        record = folder.study_record()
        if spec.priors:
            record["spec"]["priors"] = spec.priors
        if spec.by:
            record["spec"]["by"] = list(spec.by)
        summary = sum_up(folder, record)
        folder.write_json(RECORD, record)
    return RunResult(folder.location, summary)


def sum_up(folder: RunFolder, record: Record) -> dict[str, Any]:
    from raycap.workflows.study.analysis.summary import summarize
    from raycap.workflows.study.report.page import study_page

    if not folder.shard_names():
        raise InputError(f"{folder.location}: the run has stored nothing yet")
    with spooled(folder, without=FOR_RESUMING) as run:
        summary = summarize(run, record)
        folder.write_json(SUMMARY, summary)
        folder.write(REPORT, study_page(run, record, summary))
    return summary
