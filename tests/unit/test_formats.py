"""The same photos and boxes in each format give the same pixels."""

import io
import json
import tarfile
import zipfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from raycap import storage
from raycap.ablation.catalog import parse_ablation
from raycap.datasets.image_files import read_image
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError
from raycap.report.pairs import load_scene
from raycap.schema import ImageRecord
from raycap.spec import DatasetSpec
from raycap.storage import archives
from tests.support.helpers import encoded, photo, run_trivial, turned
from tests.support.in_process import in_process

WIDTH, HEIGHT = 641, 427
NAMES = ["dog", "stop sign"]
# By photo: a class, x, y, width and height. The last photo has nothing.
BOXES = {"a": [(0, 13, 7, 101, 53), (1, 300, 211, 341, 99)], "b.1": [(1, 1, 400, 7, 27)], "c": []}
ROWS = [(name, NAMES[k], *box) for name, boxes in BOXES.items() for k, *box in boxes]
FILES = {f"{name}.png": encoded(photo(n, WIDTH, HEIGHT)) for n, name in enumerate(BOXES)}


def write(folder, files):
    for name, content in files.items():
        storage.write(f"{folder}/{name}", content.encode() if isinstance(content, str) else content)
    return str(folder)


def manifest(images, **options):
    found = build_manifest(DatasetSpec(images=images, out=".", **options))
    return sorted(found.images, key=lambda image: image.file_name)


def hidden(folder, option, labels, ablation):
    """By photo, the pixels that the ablation hides."""
    images, masks = write(folder / "images", FILES), []
    for image in manifest(images, **{option: folder / labels}):
        if image.boxes or image.instances:
            scene = load_scene({"images": images, "seed": 0}, image)
            masks.append(scene.variant(parse_ablation(ablation))[1].mask)
    return masks


def drawn(kinds=(0, 1)):
    masks = np.zeros((2, HEIGHT, WIDTH), bool)
    for mask, boxes in zip(masks, BOXES.values(), strict=False):
        for kind, x, y, width, height in boxes:
            mask[y : y + height, x : x + width] |= kind in kinds
    return masks


def yolo(digits=6, end="\n", folder="labels"):
    def line(kind, x, y, w, h):
        shares = (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT
        return f"{kind} " + " ".join(f"{share:.{digits}f}" for share in shares) + end

    return {f"{folder}/{n}.txt": "".join(line(*box) for box in its) for n, its in BOXES.items()}


def yolo_polygons():
    def line(kind, x, y, w, h):
        points = np.array([x, y, x + w, y, x + w, y + h, x, y + h]) / ([WIDTH, HEIGHT] * 4)
        return f"{kind} " + " ".join(f"{share:.6g}" for share in points)

    return {f"labels/{n}.txt": "\n".join(line(*box) for box in its) for n, its in BOXES.items()}


def voc():
    def of(kind, x, y, w, h):
        ends = {"xmin": x + 1, "ymin": y + 1, "xmax": x + w, "ymax": y + h}
        box = "".join(f"<{name}>{value}</{name}>" for name, value in ends.items())
        return f"<object><name>{NAMES[kind]}</name><bndbox>{box}</bndbox></object>"

    return {
        f"labels/Annotations/{name}.xml": f"<annotation>{''.join(of(*b) for b in its)}</annotation>"
        for name, its in BOXES.items()
    }


def masks(ending=""):
    classes = [*(drawn([0]) * 1 + drawn([1]) * 2), np.zeros((HEIGHT, WIDTH))]
    files = zip(BOXES, classes, strict=True)
    return {f"labels/{n}{ending}.png": encoded(its.astype(np.uint8)) for n, its in files}


def table(header, row, separator=",", start=""):
    lines = [header.split(), *([f"{name}.png", kind, *row(*box)] for name, kind, *box in ROWS)]
    return {"labels.csv": start + "\r\n".join(separator.join(map(str, line)) for line in lines)}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return {"labels.zip": buffer.getvalue()}


CLASSES = {"labels/classes.txt": "\ufeffDog\r\nstop_sign\r\n\r\n"}
FORMATS = {
    "yolo": lambda: yolo() | CLASSES,
    "yolo, few digits": lambda: yolo(4, " 0.93\r\n\r\n") | {"data.yaml": f"names: {NAMES}"},
    "yolo, as a dataset": lambda: (
        yolo(folder="labels/train/labels")
        | {
            "labels/data.yaml": "names: {0: dog, 1: stop sign}",
            "labels/README.roboflow.txt": "Hello",
        }
    ),
    "yolo, polygons": lambda: yolo_polygons() | CLASSES,
    "yolo, zipped": lambda: zipped(yolo() | CLASSES),
    "voc": voc,
    "masks": lambda: masks("_mask") | CLASSES,
    "sizes": lambda: table("file_name label x y w h", lambda *box: box),
    "corners": lambda: table(
        "Filename Class Width Height XMin YMin XMax YMax",
        lambda x, y, w, h: (WIDTH, HEIGHT, x, y, f"{x + w},0", y + h),
        ";",
        "\ufeffMy boxes\r\n\r\n",
    ),
    "centres, in shares": lambda: table(
        "image category cx_norm cy_norm w_norm h_norm",
        lambda x, y, w, h: ((x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT),
        "\t",
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_of_boxes_hides_the_same_pixels(name, tmp_path):
    write(tmp_path, files := FORMATS[name]())
    labels = next(iter(files)).split("/")[0]
    np.testing.assert_array_equal(hidden(tmp_path, "text", labels, "text:grey"), drawn())
    signs = hidden(tmp_path, "instances", labels, "object=stop sign:grey")
    np.testing.assert_array_equal(signs, drawn([1]))
    first, _, last = manifest(tmp_path / "images", instances=tmp_path / labels)
    assert first.instances[0].is_box == (name not in ("masks", "yolo, polygons"))
    assert last.categories == (None if labels.endswith("csv") else [])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels.csv": 'file_name,bbox\na.png,"[1,2,30,40]"'}, "do not say what a box's numbers"),
        ({"labels.csv": "file_name,x,y,w,h\na.png,.1,.2,.3,.4\n"}, "end the four .* in _norm"),
        ({"labels.csv": "file_name,x_rel,y_rel,w,h\na.png,.1,.2,3,4\n"}, "mix pixels with shares"),
        ({"labels/a.txt": "0 100 100 20 20"}, "not in shares of the image"),
        ({"labels/a.txt": "dog .5 .5 .1 .1"}, "not a class and its numbers"),
        ({"labels/a.txt": "2 .5 .5 .1 .1"} | CLASSES, "class 2 is not among the 2"),
        ({"labels/a.xml": "<annotation><object>"}, "not valid XML"),
        ({"labels/a.png": FILES["a.png"]}, "it is in colour"),
        ({"labels/a.png": encoded(np.arange(256, dtype=np.uint8)[None])}, "shades of grey"),
    ],
)
def test_what_is_ambiguous_is_refused(files, cause, tmp_path):
    write(tmp_path, files)
    with pytest.raises(InputError, match=cause):
        hidden(tmp_path, "instances", next(iter(files)).split("/")[0], "background:grey")


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "P"])
def test_a_black_and_white_mask_is_one_object(mode, tmp_path):
    mask = Image.fromarray(drawn()[0]).convert("L").convert(mode)
    write(tmp_path, {"masks/a.png": encoded(mask)})
    (found,) = hidden(tmp_path, "instances", "masks", "object=object:grey")
    np.testing.assert_array_equal(found, drawn()[0])


def test_shares_are_of_a_turned_photo_as_it_is_shown(tmp_path):
    write(tmp_path, {"images/a.png": turned(photo(0), 6), "labels/a.txt": "0 .5 .25 1 .5"})
    (image,) = manifest(tmp_path / "images", text=tmp_path / "labels")
    assert image.boxes[0][:4] == (0, 0, 64, 48)


def parquet(columns, rows_in_group=2):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), row_group_size=rows_in_group)
    return buffer.getvalue()


def tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


SAID = [f"Photo {name}." for name in BOXES]
CELLS = [{"bytes": content, "path": name} for name, content in FILES.items()]
TEXTS = {f"{name}.txt": f"{text}\n".encode() for name, text in zip(BOXES, SAID, strict=True)}
JSONS = {f"{name}.json": json.dumps({"caption": f"Photo {name}."}).encode() for name in BOXES}
SHARDS = {
    "hugging face": lambda: {
        "data/0.parquet": parquet({"image": CELLS[:1], "caption": [SAID[:1]]}),
        "data/1.parquet": parquet({"image": CELLS[1:], "caption": [[s] for s in SAID[1:]]}, 1),
        "README.md": "About",
    },
    "bare bytes": lambda: {"0.parquet": parquet({"jpg": list(FILES.values()), "txt": SAID})},
    "img2dataset": lambda: {
        "0.tar": tar(FILES | TEXTS | JSONS),
        "0.parquet": parquet({"url": ["x"]}),
    },
    "webdataset": lambda: {"0.tar": tar(FILES | JSONS)},
    "loose": lambda: FILES | TEXTS,
}


@pytest.mark.parametrize("name", SHARDS)
def test_shards_give_the_same_photos_with_their_captions(name, tmp_path):
    location = write(tmp_path, files := SHARDS[name]())
    location += f"/{next(iter(files))}" if len(files) == 1 else ""
    images = manifest(location, captions=location)
    assert [image.references for image in images] == [[text] for text in SAID]
    assert [read_image(location, image) for image in images] == list(FILES.values())
    as_stored = [ImageRecord("", image.file_name, version=image.version) for image in images]
    assert [read_image(location, image) for image in as_stored] == list(FILES.values())


def test_a_parquet_file_is_read_by_range_and_annotations_join_it(tmp_path, monkeypatch):
    write(tmp_path, {"0.parquet": parquet({"image": CELLS}, 1)} | yolo() | CLASSES)
    lengths, read = [], archives.storage.read_range
    monkeypatch.setattr(storage, "read_range", lambda *at: lengths.append(at[2]) or read(*at))
    images = manifest(tmp_path / "0.parquet")
    assert sum(lengths) < len(FILES["a.png"]) / 4
    read_image(str(tmp_path / "0.parquet"), images[1])
    assert sum(lengths) < len(FILES["a.png"]) * 1.5
    first, *_ = manifest(tmp_path / "0.parquet", instances=tmp_path / "labels")
    assert first.categories == NAMES


def test_other_stores_are_read_and_never_written(monkeypatch):
    store = fsspec.filesystem("memory")
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url: (store, url.removeprefix("gs:/")))
    store.pipe("/bucket/shards/0.tar", tar(FILES | TEXTS))
    images = manifest("GS://bucket/shards/", captions="gs://bucket/shards")
    assert [read_image("gs://bucket/shards", image) for image in images] == list(FILES.values())
    assert images[0].references == SAID[:1] and not storage.exists("gs://bucket/shards")
    with pytest.raises(InputError, match="only reads there"):
        storage.write("gs://bucket/a", b"")


@pytest.mark.parametrize("name", ["hugging face", "img2dataset"])
def test_shards_get_the_captions_of_a_folder(name, tmp_path):
    rows = []
    for kind in ("loose", name):
        images = write(tmp_path / kind, SHARDS[kind]())
        options = {"images": images, "captions": images, "out": tmp_path / f"run of {kind}"}
        with in_process():
            found = run_trivial(options, ablations="all:median", metrics="cider_diff").rows()
        found = found[found["ablation"] == "all:median"].sort_values("file_name")
        rows.append(found[["original", "ablated", "cider_diff"]].to_numpy().tolist())
    assert rows[0] == rows[1] and len({original for original, *_ in rows[0]}) == 3
