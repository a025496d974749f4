"""COCO and COCO-Text, from the addresses on their projects' pages."""

import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import requests

from raycap import storage
from raycap.errors import InputError, RaycapError, StorageError
from raycap.progress import progress
from raycap.retrying import retrying_session

_COCO = "http://images.cocodataset.org"
FILES = {
    **{
        f"{split}{year}": f"{_COCO}/zips/{split}{year}.zip"
        for year in (2014, 2017)
        for split in ("train", "val")
    },
    **{f"annotations{y}": f"{_COCO}/annotations/annotations_trainval{y}.zip" for y in (2014, 2017)},
    "cocotext": "https://github.com/bgshih/cocotext/releases/download/dl/cocotext.v2.zip",
}
BUNDLES = {f"coco{y}": [f"train{y}", f"val{y}", f"annotations{y}"] for y in (2014, 2017)}
MAX_FRUITLESS_TRIES = 3
MEGABYTE = 1 << 20


def download(url: str, path: Path, location: str) -> None:
    """To `location` by way of `path`. Goes on from what that holds, if the file is the same."""
    session, fruitless = retrying_session(3), 0
    while True:
        before = _size(path)
        try:
            _continue(session, url, path)
            break
        except requests.RequestException as error:
            fruitless = 0 if _size(path) > before else fruitless + 1
            if fruitless == MAX_FRUITLESS_TRIES:
                raise RaycapError(
                    f"{url}: it does not answer ({type(error).__name__}); "
                    "run the same command again to resume"
                ) from None
            time.sleep(fruitless / 2)
        except OSError as error:
            raise StorageError(f"{path}: cannot write ({error.strerror})") from error
    if not zipfile.is_zipfile(path):
        path.unlink()
        _stamp_of(path).unlink()
        raise RaycapError(f"{url}: what it gave is not a whole zip")
    storage.upload(path, location)
    _stamp_of(path).unlink()  # only now, so that a failed upload costs no second download


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _stamp_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.version")


def _continue(session: requests.Session, url: str, path: Path) -> None:
    headers, stamp = {"Accept-Encoding": "identity"}, _stamp_of(path)
    version = stamp.read_text() if stamp.exists() else ""
    # From the last byte held, so that the range is never empty.
    start = max(0, _size(path) - 1) if version else 0
    if start:
        headers |= {"Range": f"bytes={start}-", "If-Range": version}
    with session.get(url, headers=headers, stream=True, timeout=(10, 60)) as answer:
        if answer.status_code in (403, 404):
            raise InputError(f"{url}: the server answers {answer.status_code}; try --mirror")
        answer.raise_for_status()
        start = start if answer.status_code == 206 else 0
        megabytes = int(answer.headers.get("Content-Length", 0)) // MEGABYTE
        with ExitStack() as stack:
            (file := stack.enter_context(path.open("ab"))).truncate(start)
            stamp.write_text(answer.headers.get("ETag") or answer.headers.get("Last-Modified", ""))
            advance: Callable[[int], None] = lambda _: None  # noqa: E731
            if megabytes:
                advance = stack.enter_context(progress(megabytes, "MB"))
            for piece in answer.iter_content(MEGABYTE):
                advance(file.write(piece) // MEGABYTE)
