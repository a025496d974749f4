"""Photos in archives, captions in any layout, and downloads."""

import csv
import io
import json
import os
import re
import tarfile
import zipfile
from collections import Counter

import pandas as pd
import pytest

import raycap
from raycap import storage
from raycap.datasets.image_files import list_images, read_image
from raycap.datasets.manifest import sample_images
from raycap.schema import ImageRecord
from raycap.spec import JobSpec
from tests.support.endpoint_server import Quiet, serving
from tests.support.helpers import encoded, photo
from tests.support.loopback import free_port

PHOTOS = {
    "trip/Café au lait.JPG": encoded(photo(1), "JPEG"),
    "trip/day 2/7.WebP": encoded(photo(2), "WEBP"),
}
CLUTTER = {"notes.txt": b"hi", "../escape.png": b"x", "__MACOSX/trip/._7.jpg": b"x"}


def archived(suffix, files):
    buffer = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz" if "gz" in suffix else "w") as archive:
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.png"
        archive.addfile(link)
        for name, data in files.items():
            (info := tarfile.TarInfo(f"./{name}")).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tar.gz"])
def test_an_archive_gives_its_photos_and_writes_none_of_them(suffix, tmp_path, bucket):
    for folder in (f"{tmp_path}/in", bucket):
        storage.write(archive := f"{folder}/photos{suffix}", archived(suffix, PHOTOS | CLUTTER))
        for images, prefix in ((archive, ""), (folder, f"photos{suffix}/")):
            listed = list_images(images, problems := Counter())
            found = {image.file_name: image for image in listed}
            read = {name: read_image(images, image) for name, image in found.items()}
            assert read == {prefix + name: data for name, data in PHOTOS.items()}
            assert problems == {"images: files that are not images": 1}
            assert read == {name: read_image(images, ImageRecord("", name)) for name in found}
    assert [path.name for path in tmp_path.rglob("*")] == ["in", f"photos{suffix}"]


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tgz"])
def test_a_cut_archive_is_refused(suffix, tmp_path):
    (path := tmp_path / f"photos{suffix}").write_bytes(archived(suffix, PHOTOS)[:1700])
    with pytest.raises(raycap.InputError, match="damaged or incomplete"):
        list_images(str(path), Counter())


def test_archives_beside_loose_photos_are_not_opened(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(photo(1)))
    (tmp_path / "a.zip").write_bytes(archived(".zip", PHOTOS))
    assert [image.file_name for image in list_images(str(tmp_path), Counter())] == ["a.png"]


SAID = {"a b.jpg": ["A dog, running.", 'A "good" dog.'], "000000000009.jpg": ["Un café."]}
LONG = pd.DataFrame([(n, c) for n, its in SAID.items() for c in its], columns=["Image", "Caption"])
WIDE = pd.DataFrame({"file_name": list(SAID), "captions": list(SAID.values())})
KARPATHY = [
    {"filename": name, "split": "train", "sentences": [{"raw": text} for text in its]}
    for name, its in SAID.items()
]
CAPTION_FILES = {
    "plain.csv": LONG.to_csv(index=False),
    "saved.csv": "\ufeffMy captions\r\n\r\n" + LONG.to_csv(sep=";", lineterminator="\r\n"),
    "by_id.csv": LONG.replace({"a b.jpg": "a b", "000000000009.jpg": 9}).to_csv(
        header=["image_id", "caption"], index=False
    ),
    "labelled.csv": LONG.set_index(LONG["Image"].rename("caption_id") + "#0").to_csv(),
    "long.jsonl": LONG.to_json(orient="records", lines=True),
    "wide.jsonl": WIDE.to_json(orient="records", lines=True),
    "wide.parquet": WIDE.to_parquet(),
    "by_name.json": json.dumps(SAID),
    "karpathy.json": json.dumps({"images": KARPATHY, "dataset": "flickr8k"}),
    "Flickr8k.token.txt": "".join(f"{n}#{i}\t{c}\r\n" for i, (n, c) in enumerate(LONG.values)),
    "saved.token.txt": LONG.assign(Image=LONG["Image"] + "#0").to_csv(
        header=False, index=False, quoting=csv.QUOTE_ALL
    ),
}


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_every_caption_layout_gives_the_same_references(name, tmp_path):
    for image in SAID:
        storage.write(f"{tmp_path}/images/nested/{image.upper()}", b"")
    data = CAPTION_FILES[name]
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    found = sample_images(JobSpec(images=tmp_path / "images", out="."), tmp_path / name).images
    assert {i.file_name.lower().removeprefix("nested/"): i.references for i in found} == SAID
    assert raycap.count_priors(tmp_path / name).counts["dog"] == 2


@pytest.fixture
def mirror():
    """It breaks off each answer after `most` bytes."""

    class Handler(Quiet):
        def do_GET(self):
            if not self.path.endswith("cocotext.v2.zip"):
                return self.answer(404)
            version = f'"{len(server.zip)}"'
            resumes = self.headers["If-Range"] == version
            start = int(re.search(r"\d+", self.headers["Range"])[0]) if resumes else 0
            server.starts.append(start)
            rest = server.zip[start:]
            sent = rest[: server.most.pop(0) if server.most else None]
            return self.answer(
                206 if resumes else 200, sent, Content_Length=len(rest), ETag=version
            )

    with serving(Handler) as server:
        server.zip, server.starts, server.most = (
            archived(".zip", {"a": os.urandom(3 << 20)}),
            [],
            [],
        )
        yield server


def test_a_download_resumes_and_is_not_repeated(mirror, tmp_path, bucket):
    for out in (tmp_path, bucket):
        mirror.most, mirror.starts = [1_500_000, 0, 0, 0], []
        with pytest.raises(raycap.RaycapError, match="again to resume"):
            raycap.fetch("cocotext", out, mirror=mirror.url)
        assert not list(storage.files_under(str(out)))
        for _ in range(2):
            (location,) = raycap.fetch("COCO-Text", out, mirror=mirror.url)
        assert storage.read(location) == mirror.zip
        assert len(mirror.starts) == 5 and mirror.starts[-1] > 1_000_000


def test_a_file_that_changed_meanwhile_is_fetched_whole(mirror, tmp_path):
    mirror.most = [1_500_000, 0, 0, 0]
    with pytest.raises(raycap.RaycapError):
        raycap.fetch("cocotext", tmp_path, mirror=mirror.url)
    mirror.zip = archived(".zip", {"b": os.urandom(2 << 20)})
    assert storage.read(*raycap.fetch("cocotext", tmp_path, mirror=mirror.url)) == mirror.zip


def test_what_cannot_be_fetched_is_named(mirror, tmp_path):
    mirror.zip = b"<html>Please log in</html>"
    for name, url, message in [
        ("coco2015", mirror.url, "did you mean"),
        ("val2017", mirror.url, "answers 404"),
        ("cocotext", mirror.url, "not a whole zip"),
        ("cocotext", f"http://127.0.0.1:{free_port()}", "does not answer"),
    ]:
        with pytest.raises(raycap.RaycapError, match=message):
            raycap.fetch(name, tmp_path, mirror=url)
    assert not list(storage.files_under(str(tmp_path)))
