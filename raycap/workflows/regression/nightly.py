"""`raycap nightly`: a dated run, judged against the last good one and against an anchor."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import requests

from raycap.captioners.kinds import resolve_engine
from raycap.errors import InputError, RaycapError, first_line
from raycap.execution import monitoring
from raycap.execution.cluster import is_embedded, ray_session
from raycap.options import takes
from raycap.retrying import retrying_session
from raycap.runs.folder import RunFolder
from raycap.runs.interrupts import sigterm_as_interrupt
from raycap.runs.record import now
from raycap.seeding import digest
from raycap.spec import WEBHOOK_VARIABLE, Gate
from raycap.stats import number
from raycap.storage.outputs import refuse_foreign
from raycap.workflows.regression.analysis.health import check_health
from raycap.workflows.regression.analysis.measures import measures_of
from raycap.workflows.regression.analysis.outcome import Outcome
from raycap.workflows.regression.api import compare_runs
from raycap.workflows.regression.gate_precheck import check_gates
from raycap.workflows.regression.history import GOOD, TREND, History, Night
from raycap.workflows.regression.options import NightlySpec
from raycap.workflows.regression.report import ci
from raycap.workflows.regression.report.trend import trend_page
from raycap.workflows.regression.report.verdict_table import night_notes, night_sections
from raycap.workflows.study.api import run_study
from raycap.workflows.study.options import RunSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NightResult:
    night: Night
    """Its entry in history.json."""
    comparisons: dict[str, dict[str, Any]]
    out: str
    trend: str

    @property
    def passed(self) -> bool:
        return self.night["verdict"] in GOOD


@takes(NightlySpec)
def nightly(spec: NightlySpec) -> NightResult:
    """`accept` makes tonight the anchor, whatever the gates say. A regression raises nothing."""
    if spec.until_decided:
        raise InputError("--until-decided: nights are compared on the same images; use --limit")
    webhook = spec.webhook or os.environ.get(WEBHOOK_VARIABLE)
    if webhook and not webhook.startswith(("http://", "https://")):
        raise InputError("webhook: it must be an http:// or https:// URL")
    folder = RunFolder(spec.out)
    with sigterm_as_interrupt(), folder.writing():
        history = History(folder)
        refuse_foreign(folder.location, ci.IS_OURS)
        night, comparisons = history.begin(), {}
        try:
            comparisons = _evaluate(spec, history, night, spec.accept)
        except BaseException as error:
            cause = "it was stopped" if isinstance(error, KeyboardInterrupt) else first_line(error)
            night |= {"verdict": "failed", "reasons": [cause], "health": []}
            raise
        finally:
            night["ended"] = now()
            _announce(spec, history, night, comparisons, webhook)
    return NightResult(night, comparisons, history.run_of(night["name"]), folder.path(TREND))


def _evaluate(
    spec: RunSpec, history: History, night: Night, accept: bool
) -> dict[str, dict[str, Any]]:
    engine = resolve_engine(spec.caption_settings, fresh=True)
    earlier = history.reusable(fingerprint := digest(engine.identity))
    model = {"name": engine.settings.model, "revision": engine.identity["revision"]}
    night |= {"model": model, "fingerprint": fingerprint}
    history.save()
    baselines = history.baselines()
    for role, name in baselines.items():
        if not RunFolder(history.run_of(name)).record() and not accept:
            raise InputError(f"{history.run_of(name)}: the {role} run is gone; go on with --accept")
    out = history.run_of(night["name"])
    tonight = spec.updated(out=out)
    run_study(tonight, engine, earlier=earlier, check=partial(check_gates, spec.gates))
    outcome = Outcome.of(RunFolder(out))
    night["rows"] = {origin: outcome.record["rows"][origin] for origin in ("made", "reused")}
    night["values"] = _values(outcome, spec.gates or ())
    night["model_changed"] = outcome.record.get("model_changed")
    night["health"] = check_health(outcome.health, history.accepted_health(), spec.gates)

    comparisons, roles_of = {}, defaultdict(list)
    for role, name in baselines.items():
        try:
            found = compare_runs(
                history.run_of(name), out, spec.gates, None, len(baselines)
            ).summary
        except InputError as error:
            if not accept:
                raise InputError(
                    f"against the {role} run: {error}; or go on with --accept"
                ) from None
            continue
        comparisons[role], night["compared"][role] = found, name
        for reason in found["reasons"]:
            roles_of[reason].append(role)
    night["reasons"] += [
        f"against the {' and the '.join(roles)} run, {reason}" for reason, roles in roles_of.items()
    ]
    verdict = "regressed"
    if not night["reasons"]:
        night["reasons"] = [check["reason"] for check in night["health"] if check["tripped"]]
        verdict = "failed" if night["reasons"] else "passed"
    night["verdict"] = "accepted" if accept else verdict
    if accept or (history.anchor is None and verdict == "passed"):
        history.anchor = night["name"]
    return comparisons


def _values(outcome: Outcome, gates: Sequence[Gate]) -> dict[str, float]:
    gated = {gate.metric for gate in gates}
    return {
        name: measure.value
        for name, measure in measures_of(outcome, outcome.images).items()
        if (name in gated or "@" not in name) and number(measure.value) is not None
    }


def _announce(
    spec: RunSpec, history: History, night: Night, comparisons: dict[str, Any], webhook: str | None
) -> None:
    """Tells everyone, each whether or not the others can be told."""
    name = history.folder.location.rpartition("/")[2]
    try:
        history.save()
        history.folder.write(TREND, trend_page(name, history.nights, history.anchor))
        sections, title = night_sections(night, comparisons), f"{name} {night['name']}"
        notes, values = night_notes(night), {} if comparisons else night["values"]
        summary = ci.markdown(f"{title}: {night['verdict']}", notes, sections, values)
        history.folder.write(ci.MARKDOWN, summary)
        error = None if sections else night["reasons"][0]
        history.folder.write(
            ci.JUNIT, ci.junit(title, sections, error, night["verdict"] == "accepted")
        )
    finally:
        if webhook:
            _post(webhook, name, night, history.run_of(night["name"]))
        if not is_embedded(spec.address):
            try:
                with ray_session(spec.address):
                    monitoring.publish_night(name, night)
            except RaycapError as error:
                log.warning("The verdict did not reach Prometheus: %s", error)


def _post(webhook: str, name: str, night: Night, run: str) -> None:
    text = "; ".join([f"raycap {name} {night['name']}: {night['verdict']}", *night_notes(night)])
    # Chat services read <...> as a link or a mention.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    try:
        answer = retrying_session(3).post(
            webhook, json={"text": text, "run": run, **night}, timeout=10
        )
        answer.raise_for_status()
    except requests.RequestException as error:  # its text would show the URL
        status = "" if error.response is None else f" {error.response.status_code}"
        log.warning("The webhook did not take the verdict (%s%s)", type(error).__name__, status)
