"""Training on a tiny encoder: a captioner that names colours, and a region model."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import raycap
from raycap.captioners.kinds import resolve_local
from raycap.captioners.session import Session
from raycap.captioners.small.design import CAPTIONER, Design
from raycap.captioners.small.network import Network, Packed, Rows
from raycap.datasets.manifest import sample_images
from raycap.settings import CaptionSettings
from raycap.workflows.train.options import CaptionerSpec
from raycap.workflows.train.splits import split_images
from tests.support.helpers import cli, flags
from tests.support.random_models import save_tiny_resnet
from tests.support.scenes import COLOURS, write_scenes

SMALL = {"width": 64, "layers": 1, "batch": 8, "learning_rate": 0.003}


def square(colour, seed):
    noise = np.random.default_rng(seed).integers(-25, 25, (32, 32, 3))
    return (COLOURS[colour] + noise).astype(np.uint8)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    (folder / "images").mkdir()
    lines = ["image,caption", "gone.png,a photo that is not there", "0.png,too short"]
    for number, colour in enumerate(list(COLOURS) * 20):
        Image.fromarray(square(colour, number)).save(folder / f"images/{number}.png")
        lines.append(f"{number}.png,A photo of a {colour} square.")
    (folder / "images/59.png").write_bytes(b"broken")
    (folder / "captions.csv").write_text("\n".join(lines))
    (folder / "test.txt").write_text("1.png\r\n\r\n2.png\r\n3.png\r\n")
    (folder / "corpus.txt").write_text("a photo of a square of a photo\n" * 50)
    files = {"captions": "captions.csv", "test_list": "test.txt", "corpus": "corpus.txt"}
    options = {name: folder / file for name, file in files.items()}
    options |= {"images": folder / "images", "out": folder / "model", "epochs": 40, "patience": 40}
    return options | SMALL | {"encoder_model": save_tiny_resnet(folder / "encoder")}


@pytest.fixture(scope="module")
def trained(colours):
    """Its one worker is killed, and then the whole job. Two workers finish it."""
    arguments = ["train", "captioner", *flags(colours), "--flip"]
    command = [sys.executable, "-m", "raycap", *arguments]
    driver = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        next(line for line in driver.stderr if line.startswith("Epoch 4:"))
        family = driver.children(recursive=True)
        next(p for p in family if "ray::_work" in "".join(p.cmdline())).kill()
        next(line for line in driver.stderr if line.startswith("Epoch 12:"))
    finally:
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    done = cli(*arguments, "--workers", "2", "--json")
    assert done.returncode == 0, done.stderr
    return done


def test_two_workers_resume_after_a_kill_and_learn_the_task(trained, colours):
    summary = json.loads(trained.stdout)
    assert "Epoch 11:" not in trained.stderr and "Epoch 42:" in trained.stderr
    assert [entry["stage"] for entry in summary["history"]] == ["text"] * 2 + ["images"] * 40
    assert [s["bleu_4"] for s in summary["scores"]] == pytest.approx([1] * 4)
    assert summary["scores"][-1]["distinct_captions"] == 3
    problems = summary["input_problems"]
    assert problems["unreadable images"] == problems["captions: annotated images with no file"] == 1
    files = {path.name for path in colours["out"].iterdir()}
    assert files == {"config.json", "model.safetensors", "report.html", "training"}
    assert raycap.train_captioner(**colours, flip=True).summary == summary
    with pytest.raises(raycap.InputError, match="width was 64, now 32"):
        raycap.train_captioner(**colours | {"width": 32}, flip=True)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_folder_is_a_model(trained, colours, beams):
    model = Session(resolve_local(CaptionSettings(model=str(colours["out"]), beams=beams)), "cpu")
    captions = model.captions([square(colour, 999) for colour in COLOURS])
    assert [c.text for c in captions] == [f"a photo of a {colour} square" for colour in COLOURS]


def test_it_is_studied_like_any_other(trained, colours, tmp_path, no_ray):
    options = {"ablations": "all:blackout", "metrics": "jaccard", "out": tmp_path}
    rows = raycap.run(images=colours["images"], model=colours["out"], **options).rows()
    assert rows.query("ablation == 'noise'")["jaccard"].min() == 1
    assert rows.query("ablation == 'all:blackout'")["logprob_drop"].mean() > 0.5


def test_a_region_model_needs_the_position_to_tell_like_objects_apart(
    trained, colours, tmp_path, no_ray
):
    lessons, exam = write_scenes(tmp_path / "a", 60, 0), write_scenes(tmp_path / "b", 30, 1)
    recall = {}
    for position in (True, False):
        out, more = (
            tmp_path / f"model-{position}",
            {} if position else {"reuse": tmp_path / "model-True"},
        )
        raycap.train_region(
            **lessons, **SMALL, **more, start=colours["out"], position=position, out=out
        )
        result = raycap.ground(
            **exam, model=out, candidates="annotated", out=tmp_path / f"{position}"
        )
        recall[position] = result.summary["recall"][0]["r1"]["value"]
    assert recall[True] >= 0.9 and recall[False] == pytest.approx(1 / 3, abs=0.05)
    said = raycap.ground(
        **exam, model=tmp_path / "model-True", describe=True, out=tmp_path / "said"
    )
    rows = said.rows()
    assert (
        rows["description"].str.split().str[-1] == rows["query"].str.split().str[-1]
    ).mean() > 0.9


def test_stepping_gives_the_likelihoods_that_training_sees():
    torch.manual_seed(0)
    network = Network(Design(CAPTIONER, None, list("abcdefgh"), 5, 12, 64, 2)).eval()
    features, said = torch.randn(1, 5, 12), [[3, 4, 5], [6, 7]]
    features[0, 3:] = 0
    losses = network(Packed.of([said], "cpu"), features)[0, 4:]
    rows, first = Rows.begin(network, features)
    logits = torch.cat([first, *(rows.step(torch.tensor([[token]]))[0] for token in said[1])])
    torch.testing.assert_close(-logits.log_softmax(-1)[range(3), [6, 7, 0]], losses)


def test_splits_are_by_image_and_bad_ones_are_refused(colours, tmp_path):
    def split(**changes):
        spec = CaptionerSpec(**colours | changes)
        return split_images(spec, sample_images(spec, spec.captions))

    found = split()
    assert {name: len(its) for name, its in found.items()} == {
        "train": 46,
        "validation": 11,
        "test": 3,
    }
    assert len({image.file_name for its in found.values() for image in its}) == 60
    with pytest.raises(raycap.InputError, match="is in the train list too"):
        split(train_list=colours["test_list"])
    Path(short := tmp_path / "short.csv").write_text("image,caption\n0.png,a square\n")
    done = cli("train", "captioner", *flags(colours | {"captions": short, "out": tmp_path}))
    assert (done.returncode, done.stderr.count("\n")) == (
        2,
        1,
    ) and "nothing to train on" in done.stderr
