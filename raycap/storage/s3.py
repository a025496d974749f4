"""S3 and compatible stores. Endpoint, region and credentials are whatever boto3 finds."""

import functools
import random
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from hashlib import md5
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore import exceptions as boto_errors
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.utils import parse_timestamp

from raycap.errors import InputError, RaycapError, StorageError, first_line
from raycap.storage.backend import Claim, Entry, NotFound
from raycap.storage.lease import Conflict, hold_lease

CONNECTIONS = 64
PART_BYTES, MAX_PARTS, PARTS_AT_ONCE = 16 << 20, 10_000, 8
# How long one operation is tried. Until the store has answered once, a failure is more likely a
# wrong endpoint than an outage.
PATIENCE_S, FIRST_PATIENCE_S = 60.0, 10.0
TRANSIENT_STATUS = {408, 429, 500, 502, 503, 504}
TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "BadDigest", "ConditionalRequestConflict"}
TRANSIENT_ERRORS = (
    boto_errors.ConnectionError,
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    boto_errors.FlexibleChecksumError,
    boto_errors.CredentialRetrievalError,
)
WHOLE_ANSWERS = {
    "ListObjectsV2": {"IsTruncated"},
    "GetObject": {"ETag", "ContentLength"},
    "HeadObject": {"ETag", "ContentLength"},
    "PutObject": {"ETag"},
    "CreateMultipartUpload": {"UploadId"},
    "UploadPart": {"ETag"},
    "CompleteMultipartUpload": {"ETag"},
}


def _address(location: str) -> dict[str, str]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _checked(data: bytes) -> dict[str, str]:
    """The one checksum that every store knows."""
    return {"ContentMD5": b64encode(md5(data, usedforsecurity=False).digest()).decode()}


def _time(value: Any) -> datetime:
    """botocore's own parser, which reads any format, takes half the time of a listing."""
    if isinstance(value, str) and value.endswith("Z"):
        return datetime.fromisoformat(value)
    if isinstance(value, str) and value.endswith(" GMT"):
        return parsedate_to_datetime(value)
    return parse_timestamp(value)


def _refuse_cut_answer(http_response: Any, parsed: dict[str, Any], model: Any, **_: Any) -> None:
    """An answer that breaks off inside its headers would pass for an empty file or listing."""
    missing = WHOLE_ANSWERS.get(model.name, set()) - parsed.keys()
    if http_response.headers.get("transfer-encoding"):
        missing -= {"ContentLength"}
    has_cut_tag = "ETag" in parsed and (not parsed["ETag"] or parsed["ETag"].count('"') == 1)
    if http_response.status_code < 300 and (missing or has_cut_tag):
        raise boto_errors.HTTPClientError(error="the answer broke off")


class S3:
    def __init__(self) -> None:
        # Retries are made here and not by botocore, which leaves out a body that breaks off.
        config = Config(
            max_pool_connections=CONNECTIONS,
            connect_timeout=5,
            read_timeout=20,
            retries={"total_max_attempts": 1},
            # Google's store and others reject the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            core = botocore.session.get_session()
            core.get_component("response_parser_factory").set_parser_defaults(
                timestamp_parser=_time
            )
            session = boto3.Session(botocore_session=core)
            if session.get_credentials() is None:  # public buckets need none
                config = config.merge(Config(signature_version=botocore.UNSIGNED))
            self._client = session.client("s3", config=config)
        except (boto_errors.BotoCoreError, ValueError) as error:
            raise InputError(f"S3 settings: {first_line(error)}") from None
        # botocore spins for ever if a connection breaks inside its `100 Continue` answer.
        self._client.meta.events.unregister("before-call.s3", add_expect_header)
        self._client.meta.events.register("after-call.s3", _refuse_cut_answer)
        self._has_answered = False

    def read(self, location: str) -> bytes:
        return self.read_version(location)[0]

    def read_range(self, location: str, start: int, length: int) -> bytes:
        return self.read_version(location, Range=f"bytes={start}-{start + length - 1}")[0]

    def read_version(self, location: str, **options: str) -> tuple[bytes, str]:
        if not _address(location)["Key"]:
            raise NotFound(f"{location}: a bucket, where a file is needed")

        def get() -> tuple[bytes, str]:
            found = self._client.get_object(**_address(location), **options)
            return found["Body"].read(), found["ETag"]

        return self._attempt("read", location, get)

    def describe(self, location: str) -> Entry:
        found = self._attempt(
            "read", location, lambda: self._client.head_object(**_address(location))
        )
        return Entry(location.rpartition("/")[2], found["ContentLength"], found["ETag"].strip('"'))

    def upload(self, path: Path, location: str) -> None:
        if (size := path.stat().st_size) <= PART_BYTES:
            self.put(location, path.read_bytes())
        else:
            self._upload_parts(path, location, size)
        path.unlink()

    def _upload_parts(self, path: Path, location: str, size: int) -> None:
        """Each part is retried by itself, with a deadline of its own."""
        part_bytes = max(PART_BYTES, -(-size // MAX_PARTS))

        def call(operation: Callable[..., Any], **request: Any) -> Any:
            return self._attempt(
                "write", location, lambda: operation(**_address(location), **request)
            )

        def send(number: int) -> dict[str, Any]:
            with path.open("rb") as file:
                file.seek((number - 1) * part_bytes)
                data = file.read(part_bytes)
            part = {"UploadId": upload, "PartNumber": number, "Body": data, **_checked(data)}
            return {"PartNumber": number, "ETag": call(client.upload_part, **part)["ETag"]}

        client, pool = self._client, ThreadPoolExecutor(PARTS_AT_ONCE)
        upload = call(client.create_multipart_upload)["UploadId"]
        try:
            parts = {"Parts": list(pool.map(send, range(1, -(-size // part_bytes) + 1)))}
            try:
                call(client.complete_multipart_upload, UploadId=upload, MultipartUpload=parts)
            except NotFound:  # an earlier attempt may have gone through, with its answer lost
                if self.describe(location).size != size:
                    raise
        except BaseException:
            pool.shutdown(cancel_futures=True)
            with suppress(RaycapError):  # or its parts are stored, and paid for, unseen
                call(client.abort_multipart_upload, UploadId=upload)
            raise
        pool.shutdown()

    def write(self, location: str, data: bytes, only_if_new: bool) -> None:
        self.put(location, data, **({"IfNoneMatch": "*"} if only_if_new else {}))

    def put(self, location: str, data: bytes, **condition: str) -> str:
        """Returns the new ETag, or raises Conflict if the condition does not hold."""
        request = {**_address(location), "Body": data, **_checked(data), **condition}
        try:
            return self._attempt("write", location, lambda: self._client.put_object(**request))[
                "ETag"
            ]
        except Conflict:
            # An earlier attempt may have gone through, with only its answer lost.
            stored, version = self.read_version(location)
            if stored != data:
                raise
            return version

    def delete(self, location: str) -> None:
        self._attempt("delete", location, lambda: self._client.delete_object(**_address(location)))

    def files_under(self, folder: str) -> Iterator[Entry]:
        address = _address(folder.rstrip("/") + "/")
        request = {"Bucket": address["Bucket"], "Prefix": address["Key"]}
        while True:
            page = self._attempt("list", folder, lambda: self._client.list_objects_v2(**request))
            for item in page.get("Contents", []):
                name = item["Key"].removeprefix(address["Key"])
                if all(part and not part.startswith(".") for part in name.split("/")):
                    yield Entry(name, item["Size"], item["ETag"].strip('"'))
            if not page["IsTruncated"]:
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def claim(self, folder: str) -> AbstractContextManager[Claim]:
        return hold_lease(self, folder)

    def _attempt[T](self, verb: str, location: str, operation: Callable[[], T]) -> T:
        deadline = time.monotonic() + (PATIENCE_S if self._has_answered else FIRST_PATIENCE_S)
        pause = 0.1
        while True:
            try:
                result = operation()
                self._has_answered = True
                return result
            except boto_errors.ClientError as error:
                self._has_answered = True
                cause = _transient_cause(verb, location, error.response)
            except TRANSIENT_ERRORS as error:
                cause = type(error).__name__  # its text may hold a proxy's or endpoint's password
            except boto_errors.BotoCoreError as error:
                raise InputError(f"{location}: cannot {verb} ({first_line(error)})") from None
            if time.monotonic() + pause > deadline:
                raise StorageError(f"{location}: cannot {verb} ({cause})")
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 5.0)


def _transient_cause(verb: str, location: str, response: dict[str, Any]) -> str:
    """Raises unless the answer is worth another try.

    Only the error's code is passed on: its message can quote the access key.
    """
    code = response.get("Error", {}).get("Code", "")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if status in TRANSIENT_STATUS or code in TRANSIENT_CODES:
        return code
    if status == 412:
        raise Conflict(f"{location}: another writer was there first") from None
    if status == 404:
        missing = "bucket" if code == "NoSuchBucket" else "file"
        raise NotFound(f"{location}: no such {missing}") from None
    kind = InputError if verb in ("read", "list") else StorageError
    raise kind(f"{location}: cannot {verb} ({code})") from None


_creating = threading.Lock()
_client = functools.cache(S3)


def shared_s3() -> S3:
    with _creating:  # making a boto3 client is not thread-safe, using one is
        return _client()
