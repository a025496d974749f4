import gzip
import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import raycap
from raycap.ablation.masks import instance_mask
from raycap.datasets import images, outlines
from raycap.datasets.formats import read_annotations
from raycap.datasets.groups import read_groups
from raycap.datasets.images import BadImage, decode_image
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError
from raycap.workflows.study.options import RunSpec
from tests.support.helpers import HEIGHT, WIDTH, encoded, photo, write_dataset
from tests.support.loopback import REPOSITORY


def manifest_of(options, **more):
    manifest = build_manifest(RunSpec(**(options | more)))
    return manifest, {image.image_id: image for image in manifest.images}


def test_real_groups(data):
    folder = data / "coco"
    files = {"text": "cocotext.json", "captions": "captions.json", "instances": "instances.json"}
    options = {"images": folder / "images", **{kind: folder / name for kind, name in files.items()}}
    assert raycap.dry_run(**options)["groups"] == {
        "A": 88,
        "B": 14,
        "C": 2,
        "text": 108,
        "unknown": 84,
    }
    overridden = raycap.dry_run(**options, groups=folder / "groups.csv")["groups"]
    assert overridden == {"A": 88, "B": 59, "C": 17, "text": 48, "unknown": 84}


def test_real_masks_equal_pycocotools(data):
    location = str(data / "coco" / "instances.json")
    oracle, found = COCO(location), read_annotations("instances", location)
    assert not found.problems
    for image_id, annotations in oracle.imgToAnns.items():
        expected = np.any([oracle.annToMask(annotation) for annotation in annotations], 0)
        np.testing.assert_array_equal(
            instance_mask(found.images[str(image_id)].items, expected.shape), expected
        )


def test_all_of_coco_text(data):
    found = read_annotations("text", str(data / "coco-text" / "cocotext.v2.json.gz"))
    assert len(found.images) == 53_686
    assert sum(len(image.items) for image in found.images.values()) == 201_126
    assert not found.problems


@given(st.integers(0, 999), st.floats(0.001, 1))
def test_run_lengths_are_checked_as_pycocotools_writes_them(seed, density):
    mask = np.asfortranarray(np.random.default_rng(seed).random((70, 90)) < density**3, np.uint8)
    runs = outlines.decompress(coco_mask.encode(mask)["counts"].decode())
    np.testing.assert_array_equal(np.repeat(np.arange(len(runs)) % 2, runs), mask.ravel("F"))


def test_groups_go_by_whole_legible_content_words(tmp_path):
    def edit(documents):
        boxes = documents["text"]["anns"]
        boxes["1"]["utf8_string"] = "EXIT-ONLY"
        boxes["3"]["utf8_string"] = "a sin to"
        boxes["5"]["legibility"] = "illegible"
        documents["text"]["imgs"]["4"]["set"] = "test"
        del documents["text"]["imgs"]["6"], documents["captions"]["annotations"][6]

    found = manifest_of(write_dataset(tmp_path, 7, edit))[1]
    groups = [found[str(i)].group for i in range(1, 8)]
    assert groups == ["C", "A", "B", "unknown", "B", "unknown", "text"]
    assert (found["1"].matched_words, found["3"].legible_words) == (["exit"], ["sin"])


def test_faulty_annotations_are_counted(tmp_path):
    compressed = coco_mask.encode(np.ones((HEIGHT, WIDTH), np.uint8, order="F"))["counts"].decode()

    def edit(documents):
        boxes = [
            [5, 5, -3, 4],
            [5, 5, 0, 4],
            [500, 5, 3, 4],
            [5, 5, float("nan"), 1],
            None,
            [-2, -2, 5, 5],
        ]
        documents["text"]["anns"] |= {
            f"x{n}": {"image_id": 1, "bbox": b} for n, b in enumerate(boxes)
        }
        documents["text"]["anns"]["y"] = {"image_id": 99, "bbox": [1, 1, 1, 1]}
        documents["text"]["anns"]["z"] = {"image_id": 2, "bbox": [1, 1, 0, 0]}
        size = {"size": [HEIGHT, WIDTH]}
        shapes = [
            [],
            [[]],
            [[1, 1, 9, 9]],
            [[1, 1, 9, 9], [1, 1, 9, 1, 9, 9]],
            [[0, 0, 1e12, 0, 5, 5]],
        ]
        shapes += [
            size | {"counts": [5, 5]},
            size | {"counts": compressed},
            {"size": [2, 2], "counts": [1, 3]},
        ]
        listed = documents["instances"]["annotations"]
        listed += [{"image_id": 1, "category_id": 81, "segmentation": shape} for shape in shapes]
        listed.append(listed[0] | {"category_id": 5})
        documents["captions"]["images"] = [*documents["captions"]["images"], {"id": 77}]

    manifest, found = manifest_of(write_dataset(tmp_path, 2, edit))
    assert (len(found["1"].boxes), len(found["1"].instances)) == (3, 10)
    assert sum(instance.is_faulty for instance in found["1"].instances) == 7
    assert found["2"].group == "B", "an image whose only box is faulty is not free of text"
    assert manifest.problems == {
        "text: boxes with no area": 2,
        "text: boxes outside their image": 1,
        "text: malformed annotations": 2,
        "text: annotations of an unlisted image": 1,
        "instances: objects with no outline and no box": 2,
        "instances: polygons of fewer than three points": 2,
        "instances: malformed annotations": 2,
        "instances: masks of another size than their image": 1,
        "instances: annotations of an unlisted category": 1,
        "captions: annotated images with no file": 1,
    }


def test_files_as_they_are_downloaded(tmp_path):
    options = write_dataset(tmp_path)
    expected = raycap.dry_run(**options)
    (tmp_path / "text.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + Path(options["text"]).read_bytes())
    )
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for kind in ("instances", "captions"):
            archive.write(options[kind], f"annotations/{kind}_val2014.json")
            archive.writestr(f"annotations/{kind}_train2014.json", "{}")
    packed = options | {"text": tmp_path / "text.gz", "instances": tmp_path / "all.zip"}
    with pytest.raises(InputError, match=r"write .*all\.zip#instances_"):
        raycap.dry_run(**packed)
    assert (
        raycap.dry_run(**packed | {"instances": f"{tmp_path}/all.zip#instances_val2014.json"})
        == expected
    )
    (tmp_path / "images").rename(tmp_path / "val2014")
    assert (
        raycap.dry_run(
            **packed | {"images": tmp_path / "val2014", "captions": tmp_path / "all.zip"}
        )
        == expected
    )


def test_files_are_joined_by_name_or_id_but_never_to_the_wrong_image(tmp_path):
    def edit(documents):
        documents["text"]["imgs"]["4"]["file_name"] = "000000000555.jpg"

    options = write_dataset(tmp_path, 4, edit)
    folder = tmp_path / "images"
    (folder / "deep").mkdir()
    (folder / "000000000001.png").rename(folder / "deep" / "COCO_val2014_000000000001.JPG")
    (folder / "000000000003.png").rename(folder / "3.webp")
    (folder / "é x.png").write_bytes(b"")
    (folder / "notes.txt").write_text("")
    manifest, found = manifest_of(options)
    groups = {name: image.group for name, image in found.items()}
    assert groups == {"1": "C", "2": "A", "3": "B", "4": "unknown", "é x.png": "unknown"}
    assert manifest.problems["images: files that are not images"] == 1
    (folder / "03.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"fits 03\.png and 3\.webp"):
        manifest_of(options)


def test_samples_nest_and_selections_go_by_objects(tmp_path):
    def edit(documents):
        listed = documents["instances"]["annotations"]
        listed += [entry | {"category_id": 81} for entry in listed[:3]]

    options = write_dataset(tmp_path, 12, edit)
    small, large, other = (
        list(manifest_of(options, limit=n, seed=s)[1]) for n, s in ((3, 0), (8, 0), (8, 1))
    )
    assert small == large[:3] and large != other
    assert set(manifest_of(options, holds="Sink,toilet")[1]) == {"1", "2", "3"}
    assert len(manifest_of(options, holds="toilet", lacks="sink")[1]) == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: {"text": o["captions"]}, "it is COCO captions, which goes with --captions"),
        (lambda o: {"instances": o["text"]}, "needs a COCO instances file"),
        (lambda o: {"captions": o["images"] + "/000000000001.png"}, "not UTF-8 text"),
        (lambda o: {"captions": o["images"]}, "no image in it has a .txt"),
        (lambda o: {"text": o["text"] + "x"}, "no such file"),
        (lambda o: {"images": o["text"]}, "needs a folder, zip, tar or Parquet"),
        (lambda o: {"ablations": "keep=toilett:median"}, "did you mean 'toilet'"),
        (lambda o: {"ablations": "text:median", "text": None}, "needs --text"),
        (lambda o: {"text": None, "ablations": []}, "--ablations names none"),
        (lambda o: {"metrics": "jacard"}, "did you mean 'jaccard'"),
        (lambda o: {"metrics": "cider_diff", "captions": None}, "give --captions"),
        (lambda o: {"holds": "sink"}, "no image under --images holds all of sink"),
        (lambda o: {"limit": 0}, "--limit: input should be greater"),
        (lambda o: {"images": "ftp://a/b"}, "local or starts with s3://"),
    ],
)
def test_unusable_input_is_named(tmp_path, change, message):
    options = write_dataset(tmp_path)
    with pytest.raises(InputError, match=message):
        raycap.dry_run(**options | change(options))


def test_no_match_at_all_shows_a_name_from_each_side(tmp_path):
    options = write_dataset(tmp_path, 1)
    (tmp_path / "images" / "000000000001.png").rename(tmp_path / "images" / "cat.png")
    with pytest.raises(InputError, match=r"000000000001\.png.*cat\.png"):
        raycap.dry_run(**options)


def test_flags_win_over_the_spec_and_unknown_keys_are_errors(tmp_path):
    spec = tmp_path / "job.yaml"
    spec.write_bytes(
        b"\xef\xbb\xbfimages: a\r\nout: b\r\nmax-tokens: 5\r\nseed: 1\r\n"
        b"ablations: [text:median]\r\n"
    )
    loaded = RunSpec(spec, seed=2, limit=None)
    assert (loaded.max_tokens, loaded.seed, loaded.ablations) == (5, 2, ("text:median",))
    spec.write_text("imagez: a\nout: b")
    with pytest.raises(InputError, match=r"job\.yaml: 'imagez' is unknown; did you mean 'images'"):
        RunSpec(spec)


@pytest.mark.parametrize("job", sorted(REPOSITORY.glob("jobs/*.yaml")), ids=str)
def test_the_shipped_specs_plan_a_run(tmp_path, job):
    planned = raycap.dry_run(job, **write_dataset(tmp_path))
    assert Counter(planned["variants"]).total() > planned["images"]


@pytest.mark.parametrize(
    "content",
    [
        "image_id,group\n64,B\n109,C\n",
        "\ufeffImage ID;Group\r\n\r\n064; b\r\n;\r\n109.0;c\r\n",
        'Groups, as of May\n\ngroup\timage_id\t\n"B"\t64\t\nC\t109\t\nB\t64\t\n',
        json.dumps([{"image_id": 64, "group": "B"}, {"image_id": "109", "group": "C"}]),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "groups.csv").write_bytes(content.encode())
    found = read_groups(str(tmp_path / "groups.csv")).images
    assert {n: image.items[0]["group"] for n, image in found.items()} == {"64": "B", "109": "C"}


def test_every_pixel_format_becomes_rgb():
    grey = photo(0)[..., 0]
    as_rgb = np.stack([grey] * 3, -1)
    for image in (grey, grey.astype(np.uint16) * 257, Image.fromarray(grey).convert("P")):
        np.testing.assert_array_equal(decode_image(encoded(image)), as_rgb)
    half_clear = np.dstack([as_rgb, np.where(grey > 128, 255, 0).astype(np.uint8)])
    np.testing.assert_array_equal(
        decode_image(encoded(half_clear)), np.where(as_rgb > 128, as_rgb, 255)
    )
    cmyk = encoded(Image.fromarray(as_rgb).convert("CMYK"), "JPEG", quality=98)
    assert abs(decode_image(cmyk).astype(int) - as_rgb).mean() < 3


def test_the_annotated_size_decides_the_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = encoded(photo(0), exif=exif)
    np.testing.assert_array_equal(decode_image(stored, [(WIDTH, HEIGHT)]), photo(0))
    for sizes in ([(HEIGHT, WIDTH)], []):
        np.testing.assert_array_equal(decode_image(stored, sizes), np.rot90(photo(0), -1))
    with pytest.raises(BadImage, match="annotated as 50x50"):
        decode_image(stored, [(50, 50)])


def test_broken_and_oversized_images_say_why(monkeypatch):
    jpeg = encoded(photo(0), "JPEG")
    for content, reason in ((b"", "not an image"), (jpeg[: len(jpeg) // 2], "truncated")):
        with pytest.raises(BadImage, match=reason):
            decode_image(content)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(BadImage, match="oversized"):
        decode_image(jpeg)
