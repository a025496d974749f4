from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import (
    AsJson,
    Captions,
    Number,
    Spec,
    Text,
    checked,
    compute_options,
    job_options,
    option,
    taking,
)

app = typer.Typer(help="Train one of raycap's own models.")


Switch = bool | None


def _recipe(
    encoder: Annotated[Text, option("resnet|bottom-up|siglip", "Default: resnet.")] = None,
    encoder_model: Annotated[Text, option("ID", "Other weights of that kind.")] = None,
    epochs: Annotated[Number, option("N", "The most passes. Default: 6.")] = None,
    patience: Annotated[Number, option("N", "Stop after N with no gain. Default: 2.")] = None,
    batch: Annotated[Number, option("N", "Images a step, over all workers. Default: 24.")] = None,
    learning_rate: Annotated[float | None, option("R", "At its peak. Default: 0.001.")] = None,
    width: Annotated[Number, option("N", "Of the transformer. Default: 256.")] = None,
    layers: Annotated[Number, option("N", "Of the decoder. Default: 3.")] = None,
    min_count: Annotated[Number, option("N", "Rarer words are unknown.")] = None,
    validation_share: Annotated[float | None, option("P", "Of the images. Default: 0.2.")] = None,
    workers: Annotated[Number, option("N", "Ray Train's workers. Default: 1.")] = None,
    reuse: Annotated[Text, option("DIR", "Take features from an earlier training.")] = None,
) -> None: ...


def _captioner(
    captions: Captions = None,
    train_list: Annotated[Text, option("FILE", "One file name or id a line.")] = None,
    validation_list: Annotated[Text, option("FILE", "Likewise.")] = None,
    test_list: Annotated[Text, option("FILE", "Likewise; scored at the end.")] = None,
    flip: Annotated[Switch, typer.Option(help="Also learn from mirrored images.")] = None,
    crop: Annotated[Switch, typer.Option(help="Also learn from random crops.")] = None,
    corpus: Annotated[list[str] | None, option("FILE", "Text to learn from first.")] = None,
    corpus_epochs: Annotated[Number, option("N", "Passes over it. Default: 2.")] = None,
) -> None: ...


def _region(
    queries: Annotated[Text, option("FILE", "Phrases with their boxes.")] = None,
    split: Annotated[Text, option("NAME", "Only this split of them.")] = None,
    start: Annotated[Text, option("DIR", "A trained captioner to start from.")] = None,
    context: Annotated[Switch, typer.Option(help="See the whole image. Default: on.")] = None,
    position: Annotated[Switch, typer.Option(help="Know the box's place. Default: on.")] = None,
) -> None: ...


def _show(found: dict[str, Any]) -> None:
    from raycap.cli import printing

    best = min(
        (e for e in found["history"] if e["stage"] == "images"), key=lambda e: e["validation_loss"]
    )
    print(f"Kept epoch {best['epoch']}, with a validation loss of {best['validation_loss']:.3f}")
    if scores := found["scores"]:
        names = ["bleu_4", "cider", "rouge_l", "rouge_1"]
        rows = [
            [s["split"], s["decoding"], s["images"], *(printing.figure(s[n]) for n in names)]
            for s in scores
        ]
        printing.table(["split", "decoding", "images", *names], rows, text_columns=2)
        printing.variety(scores[-1])


@app.command("captioner")
@taking(job_options, _captioner, _recipe, compute_options)
def captioner(spec: Spec = None, as_json: AsJson = False, **options: Any) -> None:
    """Train a small captioner, which --model then takes."""
    from raycap.cli import printing

    settings = checked("CaptionerSpec", spec, options)
    printing.job_result(lambda: raycap.train_captioner(settings), _show, as_json)


@app.command("region")
@taking(job_options, _region, _recipe, compute_options)
def region(spec: Spec = None, as_json: AsJson = False, **options: Any) -> None:
    """Train a model of the phrases for a box, which `ground --model` then takes."""
    from raycap.cli import printing

    settings = checked("RegionSpec", spec, options)
    printing.job_result(lambda: raycap.train_region(settings), _show, as_json)


@app.command("tree-lstm")
def tree_lstm(
    sick: Annotated[str, option("DIR", "Holds SICK_train.txt and SICK_trial.txt.")],
    out: Annotated[str, option("DIR", "Where tree_lstm.safetensors goes.")],
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Passes.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For weights and order.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train the tree_lstm metric on SICK."""
    from raycap.cli import printing

    trained = raycap.train_tree_lstm(sick, out, epochs=epochs, seed=seed)
    if as_json:
        printing.as_json(trained)
        return
    printing.table(["split", "Pearson"], [(s, f"{r:.4f}") for s, r in trained["pearson"].items()])
    print(f"To score with it, set RAYCAP_TREE_LSTM={trained['weights']}")
