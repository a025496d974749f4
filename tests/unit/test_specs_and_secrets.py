"""Job specs as people mistype them, and what must never be shown or stored."""

import pytest

from raycap.errors import InputError
from raycap.redaction import redact
from raycap.workflows.study.options import RunSpec
from tests.support.helpers import SECRET

HOOK = f"https://chat.example.com/{SECRET}"
LAUGHS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)


def loaded(tmp_path, text):
    (tmp_path / "job.yaml").write_text(f"images: a\nout: b\n{text}")
    return RunSpec(tmp_path / "job.yaml")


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
