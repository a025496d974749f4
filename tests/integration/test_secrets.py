import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

import raycap
from tests.support.helpers import SECRET, cli, flags, run_trivial, write_dataset
from tests.support.loopback import free_port


def test_a_password_in_a_url_is_neither_stored_nor_printed(tmp_path, no_ray):
    options, login = write_dataset(tmp_path, 1), f"me:{SECRET}@127.0.0.1:{free_port()}"
    packages = [f"mine @ https://{login}/mine.whl?token={SECRET}"]
    out = Path(run_trivial(options, packages=packages).out)

    def stored(folder):
        return b"".join(path.read_bytes() for path in folder.rglob("*.*"))

    assert b"mine.whl" in stored(out) and SECRET.encode() not in stored(out)
    record = json.loads((out / "run.json").read_text())
    record["spec"]["packages"] = packages  # as format version 1 may have it
    (out / "run.json").write_text(json.dumps(record))
    assert SECRET.encode() not in stored(Path(raycap.write_report(out).out))

    running = flags(options | {"out": tmp_path / "other"})
    for done in (
        cli("fetch", "cocotext", "--out", tmp_path / "data", "--mirror", f"http://{login}"),
        cli("run", *running, "--address", login, module="tests.support.trivial_captioner"),
        cli("submit", *running, "--address", f"http://{login}"),
    ):
        assert done.returncode and "***@127.0.0.1" in done.stderr and SECRET not in done.stderr
    assert SECRET.encode() not in stored(tmp_path / "other")


def test_a_closed_pipe_changes_no_exit_status(tmp_path):
    for name, said in (("good", [f"a dog {n}" for n in range(30)]), ("bad", "")):
        pairs = pd.DataFrame({"image_id": range(30), "original": said, "ablated": "a cat"})
        pairs.to_csv(tmp_path / f"{name}.csv")
        raycap.score(tmp_path / f"{name}.csv", tmp_path / name, metrics=[])
    reader, writer = os.pipe()
    os.close(reader)
    for arguments, status in (
        ("good bad", 1),
        ("good bad --json", 1),
        ("good good", 0),
        ("x y", 2),
    ):
        command = [sys.executable, "-m", "raycap", "compare", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=writer, check=False)
        assert done.returncode == status
