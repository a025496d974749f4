"""Job specs as people mistype them, and what must never be shown or stored."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import raycap
from benchmarks.loopback import free_port
from raycap.errors import InputError
from raycap.redaction import redact
from raycap.spec import RunSpec, load_spec
from tests.helpers import cli, flags, run_trivial, write_dataset

SECRET = "hunter2"
HOOK = f"https://chat.example.com/{SECRET}"
LAUGHS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)


def loaded(tmp_path, text):
    (tmp_path / "job.yaml").write_text(f"images: a\nout: b\n{text}")
    return load_spec(RunSpec, tmp_path / "job.yaml", {})


@pytest.mark.parametrize("version", ["010", "1.10", "2027-02-30", "1:30", "0x1f", "no", "1_0"])
def test_a_value_is_what_was_written(tmp_path, version):
    spec = loaded(tmp_path, f"model_version: {version}\nlimit: 010\ntiles: yes\nprompt: ~")
    assert (spec.model_version, spec.limit, spec.tiles, spec.prompt) == (version, 10, True, None)


def test_aliases_and_merges_still_serve(tmp_path):
    gates = "gates: [&a {metric: cider, tolerance: 1e-2}, {<<: *a, metric: empty}]"
    spec = loaded(tmp_path, f'{gates}\nprompt: "\\ud83d\\ude00 \\ud83d"')
    assert [(gate.metric, gate.tolerance) for gate in spec.gates] == [
        ("cider", 0.01),
        ("empty", 0.01),
    ]
    assert spec.prompt == "😀 \ufffd"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 4: .*'seed' is given twice"),
        ("max_tokens: 1\nMax-Tokens: 2", "given twice"),
        ("gates: [{metric: a, metric: b}]", "given twice"),
        (LAUGHS, "over 50,000 values"),
        ("holds: " + "[" * 5000, "nested over 20 deep"),
        ("holds: &a [*a]", "an alias stands for a value that holds it"),
        ("seed: !!timestamp 2027-02-30", "not valid YAML"),
        ("#" * 300_000, "over the limit of 256 KB"),
        (f'webhook: "{HOOK}', "not valid YAML"),
        (f"webhook:{HOOK}", "not valid YAML"),
        (f"prompt: Hi\n  webhook:{HOOK}", "write `webhook: URL`"),
        (f"\twebhook: {HOOK}", "not valid YAML"),
        (f"webhook: [{HOOK}]", "webhook: input should be a valid string"),
        (f"gates:\n  webhook: {HOOK}", "gates: input should be"),
        (f"{HOOK}: webhook", "is unknown"),
        (f"pools: [https://me:{SECRET}{'x' * 80}@host]", "pools: input should be"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_spec_is_refused_and_shows_no_secret(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        loaded(tmp_path, text)
    assert "job.yaml" in str(refusal.value) and SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x @ git+https://me:p@ss@host/a/b@v1", "x @ git+https://***@host/a/b@v1"),
        ("https://token@host/x.whl?sig=abc&b=1: gone", "https://***@host/x.whl?***: gone"),
        ("http://me:a/b#c@host:80/x", "http://***@host:80/x"),
        ("--address me:pass@host:6379: no", "--address ***@host:6379: no"),
        ("git+https://host:22/a/b@v1", None),
        ("model org/name@main, gate jaccard@text:blackout, /data/a:b@c.png", None),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == (shown or text)


def test_a_password_in_a_url_is_neither_stored_nor_printed(tmp_path, local_ray):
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
        cli("run", *running, "--address", login, module="benchmarks.trivial_captioner"),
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
