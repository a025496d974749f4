"""Options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Captions = Annotated[str | None, option("FILE", "References: COCO, Flickr, Karpathy, or a table.")]
Metrics = Annotated[
    str | None,
    option(
        "M,N",
        "Beside changed, jaccard and logprob_drop: embedding, tree_lstm, bleu_diff, cider_diff. "
        "Default: embedding, and the last two where there are references.",
    ),
]
Priors = Annotated[
    str | None,
    option("PATH", "Training priors: stored ones, or a caption file. Default: the references."),
]
Address = Annotated[
    str | None, option("RAY", "A running Ray cluster: auto, or HOST:PORT. Default: embedded.")
]
Text = str | None
Number = int | None
Detector = Annotated[Text, option("ID", "A transformers detector. Default: DETR.")]
Device = Annotated[Text, option("auto|cpu|gpu", "Where the model runs. Default: auto.")]
Spec = Annotated[Text, typer.Argument(metavar="[SPEC]", help="A YAML job spec. Flags win over it.")]


def job_options(
    images: Annotated[Text, option("DIR", "A folder, zip or tar; also on s3://.")] = None,
    out: Annotated[Text, option("DIR", "Where the run is stored, and resumed from.")] = None,
    limit: Annotated[Number, option("N", "A seeded sample of N images.")] = None,
    seed: Annotated[Number, option("N", "For samples, controls and intervals. Default: 0.")] = None,
) -> None: ...


def study_options(
    text: Annotated[Text, option("FILE", "COCO-Text annotations, v1 or v2.")] = None,
    instances: Annotated[Text, option("FILE", "COCO instance masks.")] = None,
    captions: Captions = None,
    groups: Annotated[Text, option("FILE", "A table of image_id and group.")] = None,
    exif: Annotated[
        Text, option("upright|stored", "How turned photos were annotated. Default: upright.")
    ] = None,
    ocr: Annotated[bool | None, typer.Option(help="Read the text, and check each fill.")] = None,
    detector: Detector = None,
    words_prompt: Annotated[Text, option("S", "For prompt:words, with {words}, {prompt}.")] = None,
    ablations: Annotated[Text, option("A,B", "Each is REGION:FILL, such as text:median.")] = None,
    controls: Annotated[bool | None, typer.Option(help="Shifted and noise. Default: on.")] = None,
    categories: Annotated[
        Text, option("C,D", "Images with any of these; also what * means.")
    ] = None,
    holds: Annotated[Text, option("C,D", "Only images with all of these objects.")] = None,
    lacks: Annotated[Text, option("C,D", "Only images with none of these objects.")] = None,
    metrics: Metrics = None,
    priors: Priors = None,
    save_variants: Annotated[bool | None, typer.Option(help="Also write them as PNG.")] = None,
    reuse: Annotated[Text, option("RUN", "Take matching captions from an earlier run.")] = None,
) -> None: ...


def remote_model_options(
    model_version: Annotated[Text, option("S", "Of an endpoint or class; allows reuse.")] = None,
    served_model: Annotated[Text, option("NAME", "Which of an endpoint's models.")] = None,
    concurrency: Annotated[Number, option("N", "Requests to an endpoint. Default: 8.")] = None,
) -> None: ...


def local_model_options(
    model: Annotated[Text, option("ID", "The captioner. Default: SmolVLM-256M.")] = None,
    prompt: Annotated[Text, option("S", "What the model is asked.")] = None,
    max_tokens: Annotated[Number, option("N", "The longest caption. Default: 40.")] = None,
    beams: Annotated[Number, option("N", "Beam width. Default: 1, greedy.")] = None,
    tiles: Annotated[bool | None, typer.Option(help="Use the model's tiling.")] = None,
    precision: Annotated[Text, option("exact|fast", "fp32 (default) or bf16.")] = None,
) -> None: ...


def compute_options(
    address: Address = None,
    device: Device = None,
) -> None: ...


RUN_OPTIONS = job_options, study_options, local_model_options, remote_model_options, compute_options


def checked(kind: str, spec: str | None, options: dict[str, Any]) -> Any:
    """The spec of that class, so that a mistake in it shows before anything heavy is imported."""
    from raycap import spec as specs

    return specs.load_spec(getattr(specs, kind), spec, options)


def taking(*groups: Callable[..., None]) -> Callable[[Any], Any]:
    """Lists these groups' parameters as flags of a command, which gets them as `**options`."""

    def extend(command: Any) -> Any:
        own = dict(inspect.signature(command).parameters)
        del own["options"]
        shared = {n: p for group in groups for n, p in inspect.signature(group).parameters.items()}
        merged = (shared | own).values()
        command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in merged])
        command.__annotations__ = {p.name: p.annotation for p in merged}
        return command

    return extend
