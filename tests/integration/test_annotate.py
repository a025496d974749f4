"""Photos with no annotations, through the real OCR and the real detector."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from skimage import data as photos

import raycap
from raycap.datasets.formats import read_annotations
from raycap.execution.work import WorkUnit
from raycap.perception.detector import Detector, labels_of, resolve_detector
from raycap.runs.folder import RunFolder
from raycap.workflows.annotate.documents import instances_document
from raycap.workflows.annotate.steps import find_objects
from tests.support.helpers import photo, run_trivial, stored_rows, write_dataset
from tests.support.scenes import signed_cat


class Echo:
    def caption(self, images, prompt):
        return [f"A cat. {prompt}" for _ in images]


def test_a_folder_of_photos_is_labelled_and_studied(no_ray, tmp_path, monkeypatch):
    (images := tmp_path / "photos").mkdir()
    (exif := Image.Exif())[0x0112] = 3  # stored upside down, which its size does not show
    signed_cat().rotate(180).save(images / "cat.png", exif=exif)
    Image.fromarray(photos.coffee()).save(images / "café.png")
    (images / "notes.txt").write_text("not a photo")
    options = {
        "images": images,
        "out": tmp_path / "run",
        "metrics": "jaccard",
        "save_variants": True,
    }
    assert raycap.dry_run(**options)["to_annotate"] == ["text", "instances"]
    result = run_trivial(options)

    assert result.summary["groups"] == {"A": 1, "text": 1} and not result.summary["rows"]["error"]
    readable = {name: found["rate"] for name, found in result.summary["readability"].items()}
    assert readable == {"text:inpaint": 0, "text:blackout": 0, "text:gaussian": 1, "text:median": 1}
    hidden = np.asarray(Image.open(tmp_path / "run/variants/cat.png/text_blackout.png"))
    assert not hidden[240:270, 50:240].any() and hidden[:200].all(-1).mean() > 0.95
    page = Path(result.report).read_text()
    assert "Object boxes are model-labelled" in page and "still readable" in page
    labelled = COCO(tmp_path / "run/annotations/instances.json")
    assert {"cat", "cup"} <= {
        labelled.cats[a["category_id"]]["name"] for a in labelled.anns.values()
    }
    assert all(labelled.annToMask(found).any() for found in labelled.anns.values())

    monkeypatch.delattr("raycap.execution.job.make_rows")
    assert run_trivial(options).summary == result.summary
    again = raycap.annotate(images=images, out=tmp_path / "run/annotations").summary
    assert again["model_labelled"]["text"]["images"] == 1
    with pytest.raises(raycap.InputError, match=r"threshold was 0\.7, now 0\.5"):
        raycap.annotate(images=images, out=tmp_path / "run/annotations", threshold=0.5)
    with pytest.raises(raycap.InputError, match="holds no study"):
        raycap.write_report(tmp_path / "run/annotations")


def test_words_in_the_prompt_are_paired_by_group(no_ray, tmp_path):
    options = write_dataset(tmp_path, 8) | {"ablations": "prompt:words", "controls": False}
    options |= {"metrics": "cider_diff", "prompt": "Go.", "words_prompt": "{words} sign. {prompt}"}
    result = raycap.run(**options, model=f"{__file__}:Echo")
    assert set(result.rows()["ablated"].dropna()) == {"A cat. Exit sign. Go."}
    cells = {cell["group"]: cell for cell in result.summary["words_in_prompt"]}
    assert cells["C"]["cider_change"]["value"] > 0 == cells["B"]["cider_change"]["value"]
    assert (cells["all"]["mentions_without"], cells["all"]["mentions_with"]) == (0, 1)
    with pytest.raises(raycap.InputError, match="takes no question"):
        run_trivial(options, out=tmp_path / "other")


def test_a_segmenter_gives_masks_which_never_mix_with_boxes(tmp_path):
    import torch
    import transformers as tf

    torch.manual_seed(0)
    backbone = tf.ResNetConfig(depths=[1] * 4, hidden_sizes=[32] * 4, out_indices=[1, 2, 3, 4])
    sizes = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 4, "init_std": 0.5}
    config = tf.Mask2FormerConfig(backbone_config=backbone, id2label={0: "cat", 1: "dog"}, **sizes)
    tf.Mask2FormerForUniversalSegmentation(config).save_pretrained(model := tmp_path / "model")
    tf.Mask2FormerImageProcessorPil(size={"height": 64, "width": 64}).save_pretrained(model)
    files, item = (
        resolve_detector(str(model)),
        WorkUnit([], [{"file_name": "a.png", "upright": True}]),
    )
    item.inputs = [photo(1)]
    find_objects(files, 0.01, "cpu", 1)([item])
    document = instances_document(item.rows, "tiny", labels_of(files))
    (path := tmp_path / "instances.json").write_text(json.dumps(document))

    labelled, expected = COCO(path), Detector(files).detect(photo(1), 0.01)
    assert expected and read_annotations("instances", str(path)).labelled_by["shape"] == "masks"
    for found, detection in zip(labelled.anns.values(), expected, strict=True):
        assert np.array_equal(labelled.annToMask(found), detection.mask)
    document["annotations"].append(document["annotations"][0] | {"shape": "box"})
    path.write_text(json.dumps(document))
    with pytest.raises(raycap.InputError, match="mixes detected boxes with masks"):
        read_annotations("instances", str(path))


def test_runs_on_boxes_and_on_masks_are_not_paired_on_them(no_ray, tmp_path):
    masks = run_trivial(write_dataset(tmp_path, 12))
    boxes = RunFolder(raycap.score(masks.out, tmp_path / "boxes", metrics="jaccard").out)
    with boxes.writing():
        labels = {"instances": {"model": "some detector", "shape": "boxes"}}
        boxes.write_json("run.json", boxes.record() | {"labels": labels})
    names = {m["name"] for m in raycap.compare(masks.out, boxes.location).summary["measures"]}
    assert "background:blackout" in set(stored_rows(boxes.location)["ablation"])
    assert "jaccard@text:blackout" in names and "jaccard@background:blackout" not in names
