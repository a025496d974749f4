from typing import Annotated

import typer

import raycap
from raycap.cli.options import Address, AsJson, Captions, Metrics, Priors, option
from raycap.errors import TooManyFailures

Text = str | None
Number = int | None


def command(
    spec: Annotated[Text, typer.Argument(metavar="[SPEC]", help="A YAML job spec.")] = None,
    images: Annotated[Text, option("DIR", "The images: a folder, or s3://.")] = None,
    text: Annotated[Text, option("FILE", "COCO-Text annotations, v1 or v2.")] = None,
    instances: Annotated[Text, option("FILE", "COCO instance masks.")] = None,
    captions: Captions = None,
    groups: Annotated[Text, option("FILE", "A table of image_id and group.")] = None,
    out: Annotated[Text, option("DIR", "Where the run is stored, and resumed from.")] = None,
    model: Annotated[Text, option("ID", "A hub id or folder. Default: SmolVLM-256M.")] = None,
    prompt: Annotated[Text, option("S", "What the model is asked.")] = None,
    max_tokens: Annotated[Number, option("N", "The longest caption. Default: 40.")] = None,
    beams: Annotated[Number, option("N", "Beam width. Default: 1, greedy.")] = None,
    tiles: Annotated[bool | None, typer.Option(help="Use the model's tiling.")] = None,
    precision: Annotated[Text, option("exact|fast", "fp32 (default) or bf16.")] = None,
    ablations: Annotated[Text, option("A,B", "Each is REGION:FILL, such as text:median.")] = None,
    controls: Annotated[bool | None, typer.Option(help="Shifted and noise. Default: on.")] = None,
    categories: Annotated[
        Text, option("C,D", "Images with any of these; also what * means.")
    ] = None,
    holds: Annotated[Text, option("C,D", "Only images with all of these objects.")] = None,
    lacks: Annotated[Text, option("C,D", "Only images with none of these objects.")] = None,
    metrics: Metrics = None,
    priors: Priors = None,
    limit: Annotated[Number, option("N", "A seeded sample of N images.")] = None,
    seed: Annotated[Number, option("N", "For samples, controls and intervals. Default: 0.")] = None,
    save_variants: Annotated[bool | None, typer.Option(help="Also write them as PNG.")] = None,
    reuse: Annotated[Text, option("RUN", "Take matching captions from an earlier run.")] = None,
    address: Address = None,
    device: Annotated[Text, option("auto|cpu|gpu", "gpu waits for GPUs. Default: auto.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check and count.")] = False,
    as_json: AsJson = False,
) -> None:
    """Hide text or background, caption again, and measure the change. Flags win over SPEC."""
    options = {k: v for k, v in locals().items() if k not in ("spec", "dry_run", "as_json")}
    from raycap.cli import printing

    if dry_run:
        printing.overview(raycap.dry_run(spec, **options), as_json)
        return
    try:
        result = raycap.run(spec, **options)
    except TooManyFailures as failure:
        printing.summary(failure.summary, None, as_json)
        raise
    printing.summary(result.summary, result.report, as_json)
