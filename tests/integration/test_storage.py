import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from raycap import storage
from raycap.errors import InputError, StorageError
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from raycap.schema import RESULTS
from raycap.storage import lease, s3


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return (
        str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket") + "/in here"
    )


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY_S", 0.2)
    monkeypatch.setattr(lease, "DEAD_AFTER_S", 3)


def test_both_kinds_of_storage_behave_alike(folder):
    for name in ("é a+b#.txt", "deep/b", ".hidden", "deep/.c"):
        storage.write(f"{folder}/{name}", b"one")
    before = {entry.name: entry for entry in storage.files_under(folder)}
    assert set(before) == {"é a+b#.txt", "deep/b"}
    storage.write(f"{folder}/deep/b", b"two")
    assert next(storage.files_under(f"{folder}/deep")).version != before["deep/b"].version
    assert not list(storage.files_under(f"{folder}/dee"))
    with pytest.raises(StorageError):
        storage.write(f"{folder}/deep/b", b"three", only_if_new=True)
    assert (storage.read(f"{folder}/deep/b"), storage.describe(f"{folder}/deep/b").size) == (
        b"two",
        3,
    )
    storage.delete(f"{folder}/deep/b")
    assert storage.read_if_present(f"{folder}/deep/b") is None


def test_a_folder_has_one_writer_at_a_time(folder):
    with storage.claim(folder) as check:
        with pytest.raises(InputError, match="another raycap job"), storage.claim(folder):
            pass
        check()
    with storage.claim(folder) as check:
        check()


def test_a_dead_claim_is_taken_over_and_its_owner_can_write_no_more(bucket, monkeypatch):
    monkeypatch.setattr(lease, "DEAD_AFTER_S", 0.3)
    stalled = lease._Lease(s3.shared_s3(), bucket)
    with storage.claim(bucket) as check:
        with pytest.raises(StorageError, match="took over"):
            stalled.renew()
        check()


def test_a_store_that_ignores_conditions_still_has_one_writer(bucket, monkeypatch, caplog):
    put = s3.S3.put
    monkeypatch.setattr(s3.S3, "put", lambda self, location, data, **_: put(self, location, data))

    def claims(_):
        try:
            return lease._Lease(s3.shared_s3(), bucket)
        except InputError:
            return None

    monkeypatch.setattr(lease, "RENEW_EVERY_S", 1.5)
    with ThreadPoolExecutor(3) as pool:
        (owner,) = filter(None, pool.map(claims, range(3)))
    assert "ignores conditional writes" in caplog.text
    monkeypatch.setattr(lease, "DEAD_AFTER_S", 0.3)
    with storage.claim(bucket), pytest.raises(StorageError, match="took over"):
        owner.renew()


def test_a_large_upload_repeats_only_the_part_that_failed(bucket, tmp_path, monkeypatch):
    from botocore.exceptions import ClientError

    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)  # the least that S3 takes
    store, sent, content = s3.S3(), [], os.urandom(11 << 20)

    def watch(request, **_):
        assert not [name for name in request.headers if "checksum" in name.lower()]
        sent.append(request.url.partition("partNumber=")[2][:1])
        if sent[-1] == "3" and sent.count("3") < 3:
            raise ClientError({"Error": {"Code": "SlowDown"}}, "UploadPart")

    store._client.meta.events.register("before-send.s3", watch)
    (path := tmp_path / "large").write_bytes(content)
    store.upload(path, f"{bucket}/large")
    assert sorted(filter(None, sent)) == ["1", "2", "3", "3", "3"]
    assert store.read(f"{bucket}/large") == content


def test_listings_are_paged(bucket):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: storage.write(f"{bucket}/{n}", b""), range(1005)))
    assert len(set(storage.files_under(bucket))) == 1005


def test_passing_faults_are_retried_and_lasting_ones_are_not(bucket, s3_proxy, monkeypatch):
    content = os.urandom(300_000)
    s3_proxy.share_throttled, s3_proxy.share_cut = 0.25, 0.08
    for n in range(8):
        storage.write(f"{bucket}/{n}", content, only_if_new=True)
        assert storage.read(f"{bucket}/{n}") == content
    assert s3_proxy.faults > 5

    s3_proxy.heal()
    s3_proxy.denied = b"GET"
    with pytest.raises(InputError, match=r"cannot read \(AccessDenied\)$"):
        storage.read(f"{bucket}/0")
    assert s3_proxy.faults == 1
    s3_proxy.heal()
    with pytest.raises(InputError, match="no such bucket"):
        list(storage.files_under(f"{bucket}-not"))
    s3_proxy.share_throttled = 1
    monkeypatch.setattr(s3, "PATIENCE_S", 0.5)
    with pytest.raises(StorageError, match="SlowDown"):
        storage.read(f"{bucket}/0")


def test_an_answer_that_breaks_off_in_its_headers_is_not_an_empty_one(bucket, s3_proxy):
    store, file = s3.shared_s3(), f"{bucket}/a"
    version = store.put(file, b"one")
    for length in range(17, 300, 20):
        for asked, expected in [
            (lambda: store.put(file, b"one"), version),
            (lambda: store.read_version(file), (b"one", version)),
            (lambda: [entry.name for entry in store.files_under(bucket)], ["a"]),
        ]:
            s3_proxy.cuts = [length]
            assert asked() == expected


def test_a_public_bucket_needs_no_credentials_and_a_profile_is_used(bucket, monkeypatch, tmp_path):
    s3.shared_s3().put(f"{bucket}/open", b"hello", ACL="public-read")
    storage.write(f"{bucket}/closed", b"secret")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert s3.S3().read(f"{bucket}/open") == b"hello"
    with pytest.raises(InputError):
        s3.S3().read(f"{bucket}/closed")
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id=a\naws_secret_access_key=b\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert s3.S3().read(f"{bucket}/closed") == b"secret"


def test_a_full_disk_fails_loudly_and_leaves_no_part_of_a_shard(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run, awaited = RunFolder(tmp_path), {"a", "b"}
    with run.writing():
        with Committer(run, RESULTS, awaited) as committer:
            assert len(committer.add([{"key": "a"}, {"key": "a"}, {"key": "z"}])) == 1
        monkeypatch.setattr(os, "fsync", full)
        with (
            pytest.raises(StorageError, match="No space left"),
            Committer(run, RESULTS, awaited) as committer,
        ):
            committer.add([{"key": "b"}])
    assert os.listdir(tmp_path / "results") == ["part-000000.parquet"]
    assert [shard["key"].to_pylist() for _, shard in run.shards()] == [["a"]]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer raycap"):
        RunFolder.open(tmp_path)
