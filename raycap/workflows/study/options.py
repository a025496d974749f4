"""The options of the study's commands."""

from typing import Literal

from raycap.options import Command, Options, option, positional
from raycap.spec import (
    CAPTIONS,
    DatasetSpec,
    Gates,
    Location,
    ModelSpec,
    Names,
    OptionalLocation,
    OptionalNames,
    OptionalText,
    PluginSpec,
)

BY = "Slice the results by these columns of the --groups table."
WORDS_PROMPT = 'The image shows the text "{words}". {prompt}'


class _Priors(PluginSpec):
    priors: OptionalLocation = option(
        None, "Training priors: stored ones, or a caption file. Default: the references.", "PATH"
    )


class _Metrics(_Priors):
    metrics: OptionalNames = option(
        None,
        "Beside those that every run has: embedding, tree_lstm, bleu_diff, cider_diff. "
        "Default: embedding, the last two where there are references, and your plug-ins'.",
        "M,N",
    )


class RunSpec(DatasetSpec, ModelSpec, _Metrics):
    ablations: OptionalNames = option(None, "Each is REGION:FILL; see `raycap plugins`.", "A,B")
    controls: bool = option(True, "Also run each ablation's control, and noise.")
    ocr: bool | None = option(None, "Read the text, and check each fill.")
    detector: OptionalText = option(None, "Label objects with this transformers detector.", "ID")
    words_prompt: str = option(
        WORDS_PROMPT, "For prompt:words.", "S", max_length=4000, pattern=r"\{words\}"
    )
    until_decided: bool = option(False, "Stop as soon as every verdict is decided.")
    by: Names = option((), BY, "COLUMN")
    save_variants: bool = option(False, "Also write them as PNG.")
    reuse: OptionalLocation = option(None, "Take matching captions from an earlier run.", "RUN")
    job: Literal["run", "nightly", "sweep"] = option(
        "run", "What `raycap submit` starts.", flag=False
    )
    gates: Gates = option(None, "For `nightly`. Default: the standard ones.", flag=False)
    webhook: str | None = option(
        None, "Where `nightly` posts its verdict.", flag=False, secret=True
    )


class DryRunSpec(RunSpec):
    WRITES_OUT = False

    out: Location = option(".", "A run whose stored rows are not counted again.", "DIR")


class _RunFlags(RunSpec):
    """Hide text or background, caption again, and measure the change."""

    dry_run: bool = option(False, "Only check and count.", key=False)


class DemoSpec(Options):
    """Run the real study on eleven photos, to see in about a minute whether a model reads."""

    out: Location = positional(
        "Where it is stored.", "DIR", default="raycap-demo", kw_only=False, flag=True
    )


class ScoreSpec(_Metrics):
    """Score stored captions, or anyone's pairs of image_id, original and ablated."""

    source: Location = positional(
        "A run, or a CSV, JSON Lines or Parquet file.", "PAIRS|RUN", kw_only=False
    )
    out: Location = positional("For the rows, summary and report.", "DIR", kw_only=False, flag=True)
    captions: OptionalLocation = option(None, CAPTIONS, "FILE")


class EvalSpec(PluginSpec):
    """BLEU, ROUGE and CIDEr-D, as the COCO evaluation gives them."""

    results: Location = positional("COCO results, or a run.", "RESULTS", kw_only=False)
    captions: OptionalLocation = positional(
        CAPTIONS, "FILE", default=None, kw_only=False, flag=True
    )
    ablation: str | None = option(None, "Of a run: score the captions after this one.", "NAME")
    meteor: bool = option(False, "Add METEOR; needs Java.", key=False)


class ReportSpec(_Priors):
    """Write a run's summary.json and report.html again, from its stored rows."""

    run: Location = positional("A run's folder.", "RUN", kw_only=False)
    by: Names = option((), BY, "COLUMN")


class _PartsFlags(PluginSpec):
    """List the regions, fills, metrics, verdicts, captioners and formats that there are."""


COMMANDS = {
    "demo": Command(DemoSpec, "demo"),
    "run": Command(_RunFlags, "run", None),
    "score": Command(ScoreSpec, "score"),
    "eval": Command(EvalSpec, "evaluate", "evaluation"),
    "report": Command(ReportSpec, "write_report"),
    "plugins": Command(_PartsFlags, "parts", None),
}
