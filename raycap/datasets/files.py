"""Opens a file as users download it: plain, gzipped, or inside a zip."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import IO, Any

from raycap import storage
from raycap.errors import InputError

# COCO's largest annotation file is 0.5 GB.
MAX_BYTES = 4 << 30
# Half of a surrogate pair is valid JSON, but no text that could be stored.
_ESCAPES = re.compile(
    r"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)


def split_member(location: str) -> tuple[str, str]:
    path, _, member = location.rpartition("#")
    return (path, member) if path.lower().endswith(".zip") else (location, "")


def read_unpacked(location: str, *, member_prefix: str = "", hint: str = "") -> bytes:
    """A zip's member is named as `archive.zip#member`.

    Without that it is the only member, or the only one that starts with `member_prefix`, or of
    those the only one whose split (`train2014`) occurs in `hint`.
    """
    path, member = split_member(location)
    data = storage.read(path)
    try:
        if data.startswith(b"\x1f\x8b"):
            return _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(data)), location)
        if data.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            name = _choose_member(archive, path, member, member_prefix, hint)
            return _read_bounded(archive.open(name), location)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"{location}: a damaged or incomplete archive ({error})") from None
    return data


def _read_bounded(file: IO[bytes] | gzip.GzipFile, location: str) -> bytes:
    unpacked = io.BytesIO()
    while chunk := file.read(1 << 24):
        if unpacked.write(chunk) and unpacked.tell() > MAX_BYTES:
            raise InputError(f"{location}: unpacks to more than the limit of {MAX_BYTES >> 30} GB")
    return unpacked.getvalue()


def _choose_member(archive: zipfile.ZipFile, path: str, member: str, prefix: str, hint: str) -> str:
    files = {name: PurePosixPath(name) for name in archive.namelist() if not name.endswith("/")}
    names = [name for name, file in files.items() if not file.name.startswith(".")]
    if "[Content_Types].xml" in names:
        raise InputError(f"{path}: a spreadsheet or document; save it as CSV")
    if member:
        names = [name for name in names if member in (name, files[name].name)]
    narrowings: list[Callable[[PurePosixPath], bool]] = [
        lambda file: file.suffix.lower() in (".json", ".jsonl", ".csv", ".tsv", ".txt"),
        lambda file: file.name.lower().startswith(prefix),
        lambda file: file.stem.lower().rpartition("_")[2] in hint.lower(),
    ]
    for fits in narrowings:
        names = [name for name in names if fits(files[name])] or names
    if not names:
        raise InputError(f"{path}: holds no file {member}".rstrip())
    if len(names) > 1:
        example = f"{path}#{files[names[0]].name}"
        raise InputError(f"{path}: holds {len(names)} files that could be meant; write {example}")
    return names[0]


def decode(data: bytes, location: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{location}: not UTF-8 text; save it as UTF-8") from None


def parse_json(data: bytes | str, location: str, **options: Any) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        if "\\ud" in text or "\\uD" in text:
            text = _ESCAPES.sub(lambda found: "\\ufffd" if found["half"] else found[0], text)
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{location}: not valid JSON ({error})") from None
