"""An `ok` row means that the named region of that very image was hidden."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

import raycap
from raycap.ablation import shifted
from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.scene import Scene
from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.image_files import load_photo
from raycap.datasets.images import BadImage, decode_image, fits_both_ways
from raycap.datasets.manifest import build_manifest
from raycap.datasets.matching import match
from raycap.errors import InputError
from raycap.schema import ImageRecord, TextBox
from raycap.workflows.study.options import RunSpec
from tests.support.helpers import (
    HEIGHT,
    WIDTH,
    encoded,
    photo,
    turned,
    write_dataset,
)


def joined(names, files, ids=None):
    """By file, the annotated name. Images are numbered from 0."""
    images = {str(n): AnnotatedImage(str(n), name) for n, name in enumerate(names)}
    found = match(AnnotationFile("export.json", images), files, ids)
    return {file: image.file_name for file, image in found.items()}


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("images/3fa91c07-1.png", "1.png"),
        ("3fa91c07__my_photo_2.jpg", "trip/My photo (2).JPG"),
        ("0f8fad5b-d9cb-469f-a165-70867728950e_beach.jpg", "beach.jpg"),
        ("beach.jpg", "images/3fa91c07-beach.jpg"),
        (f"my-photo_png.rf.{'3a' * 16}.jpg", "my photo.png"),
        ("..\\..\\tool\\media\\upload\\4\\3fa91c07-1.png", "export/3fa91c07-1.png"),
        ("/data/upload/4/3fa91c07-1.png", "mine/1.png"),
        ("/data/local-files/?d=trip/caf%C3%A9%201.png", "trip/café 1.png"),
        ("https://store.example/b/beach.jpg?Signature=a/b.png", "beach.jpg"),
        ("C:\\Users\\me\\Pictures\\7.jpg", "holiday/7.jpg"),
        ("JPEGImages/7.jpg", "photos/7.jpg"),
        ("batch 1/beach.jpg", "all/beach.jpg"),
        ("cafe\u0301.png", "Café.png"),
        ("img_0000.jpg", "0.jpg"),
    ],
)
def test_names_as_tools_write_them_join_by_name(name, file):
    assert joined([name], [file, "5.gif"]) == {file: name}


@pytest.mark.parametrize(
    ("names", "files", "message"),
    [
        (["beach.png", "field.png"], ["0.png", "1.png"], "none of its images"),
        (["frame-1.png", "frame-2.png"], ["1.png", "2.png"], "none of its images"),
        (["20240101-1.png"], ["1.png"], "none of its images"),
        (["3fa91c07-1.png"], ["b27e44d1-1.png"], "none of its images"),
        (["3fa91c07-1.png", "b27e44d1-1.png"], ["1.png"], "both fit 1.png"),
        (["cats/0.jpg"], ["dogs/0.jpg"], "in another folder"),
        (["/sets/train/images/a.jpg"], ["val/images/a.jpg"], "in another folder"),
    ],
)
def test_a_doubtful_join_is_refused_with_its_cause(names, files, message):
    with pytest.raises(InputError, match=message):
        joined(names, files)


def test_folders_that_tell_images_apart_are_heeded():
    names = ["/old/cats/1.jpg", "/old/dogs/2.jpg", "/old/a/x/3.jpg"]
    files = ["dogs/1.jpg", "dogs/2.jpg", "a/x/3.jpg", "b/x/3.jpg"]
    assert joined(names, files) == {"dogs/2.jpg": names[1], "a/x/3.jpg": names[2]}


def export_from_zero(documents):
    for image in documents["instances"]["images"]:
        name = f"upload/4/{image['id']}fa91c07-{image['id']}.png"
        documents["instances"]["images"][image["id"] - 1] = {
            "id": image["id"] - 1,
            "file_name": name,
        }
    for note in documents["instances"]["annotations"]:
        note |= {"image_id": note["image_id"] - 1, "category_id": (70, 81)[note["image_id"] == 1]}
    del documents["text"], documents["captions"]


@pytest.mark.parametrize(
    "table",
    [
        "image_id,group\n0,x\n1,y\n2,y",
        "image_id,group\n1,x\n2,y\n3,y",
        "image_id,group\n1.png,x\n2.png,y\n3.png,y",
        "image,group\n\\up\\1fa91c07-1.png,x\n\\up\\2fa91c07-2.png,y\n\\up\\3fa91c07-3.png,y",
    ],
)
def test_groups_find_the_images_of_an_export_that_counts_from_zero(tmp_path, table):
    options = write_dataset(tmp_path, 3, export_from_zero) | {"groups": tmp_path / "groups.csv"}
    options["groups"].write_text(table)
    images = sorted(build_manifest(RunSpec(**options)).images, key=lambda image: image.file_name)
    found = [(image.group, image.categories) for image in images]
    assert found == [("x", ["sink"]), ("y", ["toilet"]), ("y", ["toilet"])]
    options["groups"].write_text("image_id,group\n1,x")
    with pytest.raises(InputError, match=r"id 1 may be 0+1\.png, or 0+2\.png"):
        build_manifest(RunSpec(**options))


def scene_with(tmp_path, *, instance=None, text=None):
    """Image 1 of the usual set, with one more annotation."""

    def edit(documents):
        if instance is not None:
            note = {"image_id": 1, "category_id": 70} | instance
            documents["instances"]["annotations"].append(note)
        if text is not None:
            documents["text"]["anns"]["more"] = {"image_id": 1} | text

    (image,) = build_manifest(RunSpec(**write_dataset(tmp_path, 1, edit))).images
    return Scene(photo(1), image, 0)


def hidden(scene, ablation):
    return scene.variant(parse_ablation(ablation))[1].mask


SQUARE = [[4, 30], [24, 30], [24, 40], [4, 40]]
EXPECTED = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
EXPECTED[30:40, 4:24] = 1
RLE = {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(EXPECTED)["counts"].decode()}


@pytest.mark.parametrize(
    "instance",
    [
        {"segmentation": SQUARE},
        {"segmentation": [SQUARE]},
        {"segmentation": np.ravel(SQUARE).tolist()},
        {"segmentation": [[{"x": x, "y": y} for x, y in SQUARE]]},
        {"segmentation": [np.ravel(SQUARE).astype(str).tolist(), [1, 1, 9, 9]]},
        {"segmentation": [RLE]},
        *({"bbox": [4, 30, 20, 10], "segmentation": empty} for empty in ([], [[]], None, "", {})),
        {"bbox": [4, 30, 20, 10], "segmentation": {"size": [HEIGHT, WIDTH], "counts": []}},
        {"bbox": [24, 40, -20, -10]},
        {"bbox": [9, 25, 10, 20], "attributes": {"rotation": 90}},
    ],
)
def test_every_way_to_write_one_region_hides_it(tmp_path, instance):
    mask = hidden(scene_with(tmp_path, instance=instance), "object=toilet:blackout")
    np.testing.assert_array_equal(mask[:, :40], EXPECTED[:, :40])
    assert mask[20:60, 40:80].all()


@pytest.mark.parametrize(
    "instance",
    [
        {"segmentation": []},
        {"segmentation": [[4, 30, 20, 10]], "bbox": [4, 30, 20, 10]},
        {"segmentation": [[4, 30, 24, 30, 24, 40, 4]]},
        {"segmentation": [[[x, y, 1] for x, y in SQUARE]]},
        {"segmentation": [[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]]},
        {"segmentation": [[4, 30, 24, None, 24, 40]]},
        {"segmentation": "4 30 24 30 24 40"},
        {"segmentation": RLE | {"size": [WIDTH, HEIGHT]}},
        {"bbox": [4, 30, 20, 10, 45]},
    ],
)
def test_a_malformed_outline_costs_the_rows_that_need_it(tmp_path, instance):
    scene = scene_with(tmp_path, instance=instance)
    for ablation in ("object=toilet:blackout", "keep=toilet:median", "background:blackout"):
        with pytest.raises(Skipped, match="malformed"):
            hidden(scene, ablation)
    assert hidden(scene, "text:blackout").sum() == hidden(scene, "shifted:blackout").sum() == 200


def test_a_text_box_is_read_from_its_outline_or_costs_the_text_rows(tmp_path):
    for text in ({"mask": np.ravel(SQUARE).tolist()}, {"bbox": [9, 9, -1, 5], "polygon": SQUARE}):
        mask = hidden(scene_with(tmp_path, text=text), "text:blackout")
        np.testing.assert_array_equal(mask[20:], EXPECTED[20:])
    scene = scene_with(tmp_path, text={"bbox": [1, 2, 3]})
    for ablation in ("text:blackout", "shifted:blackout"):
        with pytest.raises(Skipped, match="malformed"):
            hidden(scene, ablation)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("width", [HEIGHT, WIDTH])
def test_outlines_are_upright_unless_the_size_or_the_user_says_otherwise(
    tmp_path, orientation, width
):
    (path := tmp_path / "a.png").write_bytes(data := turned(photo(0, width), orientation))
    stored, shown = photo(0, width), np.asarray(ImageOps.exif_transpose(Image.open(path)))
    sizes, is_unclear = [shown.shape[1::-1]], orientation > 1 and stored.shape == shown.shape
    np.testing.assert_array_equal(decode_image(data, sizes), shown)
    chosen = decode_image(data, sizes, exif="stored")
    np.testing.assert_array_equal(chosen, stored if is_unclear else shown)
    assert fits_both_ways(data, sizes) == is_unclear
    assert fits_both_ways(data, []) == (orientation > 1)
    if orientation > 1:
        with pytest.raises(BadImage, match="against --exif stored"):
            decode_image(data, sizes, upright=True, exif="stored")


@pytest.mark.parametrize(("suffix", "kind"), [("HEIC", "HEIF"), ("avif", "AVIF"), ("jfif", "JPEG")])
def test_the_formats_of_phones_and_browsers_are_photos(tmp_path, suffix, kind):
    options = write_dataset(tmp_path, 1)
    Path(options["images"], "000000000001.png").unlink()
    (exif := Image.Exif())[0x0112] = 6
    path = Path(options["images"], f"000000000001.{suffix}")
    path.write_bytes(encoded(np.rot90(photo(1)), kind, quality=95, exif=exif.tobytes()))
    assert raycap.dry_run(**options)["groups"] == {"C": 1}
    assert abs(load_photo(str(path)).astype(int) - photo(1)).mean() < 15
    with pytest.raises(BadImage, match="unreadable"):
        decode_image(path.read_bytes()[:900])


def test_a_scanned_page_gets_its_control_without_a_pass_for_each_box(monkeypatch):
    random, (width, height) = np.random.default_rng(0), (1240, 1754)
    cells = random.permutation(40 * 130)[:1500]
    boxes = [
        TextBox(31 * (cell % 40), 13 * (cell // 40) + random.integers(5), random.integers(9, 26), 7)
        for cell in cells
    ]
    image = ImageRecord("1", "page.png", sizes=[(width, height)], boxes=boxes)
    passes, integral = [], shifted.integral
    monkeypatch.setattr(shifted, "integral", lambda mask: passes.append(1) or integral(mask))
    scenes = [Scene(np.full((height, width, 3), 255, np.uint8), image, 0) for _ in range(2)]
    text, control = hidden(scenes[0], "text:blackout"), hidden(scenes[0], "shifted:blackout")
    assert control.sum() == text.sum() and not (control & text).any()
    assert len(passes) < 30
    np.testing.assert_array_equal(control, hidden(scenes[1], "shifted:blackout"))


def test_annotations_that_are_no_list_are_named(tmp_path):
    options = write_dataset(tmp_path, 1)
    for document in ({"annotations": 3}, {"annotations": [3], "images": 3}, {"imgs": 1, "anns": 2}):
        (path := tmp_path / "odd.json").write_text(json.dumps(document))
        for flag in ("instances", "captions", "text"):
            with pytest.raises(InputError, match=r"odd\.json"):
                raycap.dry_run(**options | {flag: path})
        with pytest.raises(InputError, match=r"odd\.json"):
            raycap.count_priors(path)
