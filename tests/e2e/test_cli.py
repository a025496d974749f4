"""The command in a process of its own, with its embedded Ray."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from raycap.runs.folder import RunFolder
from tests.support.helpers import (
    assert_same_rows,
    cli,
    flags,
    run_trivial,
    stored_rows,
    write_dataset,
)
from tests.support.in_process import in_process
from tests.support.loopback import PATIENCE_S, wait_for

TRIVIAL = "tests.support.trivial_captioner"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --nonsense", "No such option"),
        ("run --out x", "--images is required"),
        ("run --images x --out x --limit many", "valid integer"),
        ("run --images x --out x --model ./no/such/model", "not a folder"),
        ("report nowhere", "not a raycap run"),
        ("priors nowhere.txt", "nowhere.txt: no such file"),
        ("eval nowhere.json --captions x", "nowhere.json: no such file"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(arguments, message):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(("arguments", "status"), [("run --help", 0), ("run --out x", 2)])
def test_help_and_usage_errors_import_nothing_heavy(arguments, status):
    command = [sys.executable, "-X", "importtime", "-m", "raycap", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and imported.isdisjoint({"numpy", "pyarrow", "ray", "torch"})
    assert done.returncode == status
    assert "--images" in (done.stderr if status else done.stdout)


def test_too_many_failures_and_a_missing_gpu(tmp_path, monkeypatch):
    options = write_dataset(tmp_path)
    Path(options["images"], "000000000001.png").write_bytes(b"")
    if not Path("/dev/nvidiactl").exists():
        done = cli("run", *flags(options), "--device", "gpu", module=TRIVIAL)
        assert done.returncode == 2 and "has no GPU" in done.stderr
    monkeypatch.setenv("TRIVIAL_IN_PROCESS", "1")
    done = cli("run", *flags(options), "--json", module=TRIVIAL)
    assert done.returncode == 1 and "1 of 4 images failed" in done.stderr.splitlines()[-1]
    assert json.loads(done.stdout)["rows"] == {"ok": 23, "skipped": 0, "error": 13}


def assert_keeps_to_this_machine(driver):
    members = [driver, *driver.children(recursive=True)]
    addresses, commands = set(), ""
    for member in members:
        with suppress(psutil.NoSuchProcess):
            commands += " ".join(member.cmdline())
            addresses |= {
                end.ip for c in member.net_connections() for end in (c.laddr, c.raddr) if end
            }
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "raylet" in commands
    assert "dashboard/dashboard.py" not in commands, (
        "that process asks the cloud metadata addresses"
    )


def test_a_run_survives_ctrl_c_sigterm_and_kill(tmp_path, monkeypatch):
    options = write_dataset(tmp_path, 120)
    folder = RunFolder(options["out"])
    slow = {
        "TRIVIAL_SECONDS_PER_IMAGE": "0.5",
        "TRIVIAL_TILES_PER_PACKET": "8",
        "TRIVIAL_SHARD_SECONDS": "1",
    }
    command = [sys.executable, "-m", TRIVIAL, "run", *flags(options)]
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        has_ray = stop != signal.SIGINT  # SIGTERM becomes an interrupt, so it shows Ray's part
        shards = max(1, len(folder.shard_names()))
        driver = psutil.Popen(
            command,
            env=os.environ | slow | {"TRIVIAL_IN_PROCESS": "" if has_ray else "1"},
            stderr=subprocess.PIPE,
            text=True,
            # A test run started in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_for(lambda shards=shards: len(folder.shard_names()) > shards)
        if has_ray:
            assert_keeps_to_this_machine(driver)
        # Ray's two agents outlive a killed driver by a minute, and then end by themselves.
        children = [
            c for c in driver.children(recursive=True) if "Agent" not in "".join(c.cmdline())
        ]
        driver.send_signal(stop)
        status = driver.wait(PATIENCE_S)
        if stop != signal.SIGKILL:
            log = driver.stderr.read()
            assert status == 1 and "Traceback" not in log
            assert "run the same command again" in log.splitlines()[-1]
            assert folder.record()["state"] == "interrupted"
        wait_for(lambda children=children: not any(map(is_alive, children)), what="Ray to end")
    before = len(stored_rows(folder.location))

    with monkeypatch.context() as patch:
        patch.setenv("TRIVIAL_IN_PROCESS", "1")
        assert cli("run", *flags(options), module=TRIVIAL).returncode == 0
    assert folder.record()["rows"] == {"kept": before, "reused": 0, "made": 1010 - before}
    with in_process():
        run_trivial(options, out=tmp_path / "calm")
    assert_same_rows(stored_rows(folder.location), stored_rows(tmp_path / "calm"))

    again = subprocess.run(
        [command[0], "-X", "importtime", *command[1:]], capture_output=True, check=True
    )
    assert b"| ray\n" not in again.stderr and folder.record()["rows"]["made"] == 0


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
