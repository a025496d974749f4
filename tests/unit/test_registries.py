"""Loading plug-ins, and the options that every interface shares."""

import inspect
import json
import pydoc

import pytest
import typer

import raycap
from raycap.cli import app
from raycap.datasets.formats import FORMATS
from tests.support.helpers import cli, documented_plugin, write_dataset

LINES = """
import raycap

@raycap.register_format("lines", "captions", ".lines")
def lines(data):
    pairs = [line.split("=") for line in data.decode().splitlines()]
    return {
        "images": [{"id": name, "file_name": name} for name, _ in pairs],
        "annotations": [{"image_id": name, "caption": text} for name, text in pairs],
    }
"""


def test_a_format_of_ones_own(tmp_path):
    (plugin := tmp_path / "json.py").write_text(LINES)
    (captions := tmp_path / "said.LINES").write_text("000000000001.png=An exit sign.")
    options = write_dataset(tmp_path, 2) | {"captions": captions, "plugins": plugin}
    assert raycap.dry_run(**options)["groups"] == {"A": 1, "C": 1}
    captions.write_text("no such layout")
    with pytest.raises(raycap.InputError, match=r"plug-in format 'lines' failed .ValueError"):
        raycap.dry_run(**options)
    assert "lines" not in FORMATS.parts


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "it does not load .SyntaxError"),
        ("raycap.register_fill('blackout')(lambda *_: 0)", "'blackout' is registered already"),
        ("raycap.register_metric('area')(lambda *_: 0)", "a column has that name"),
        ("raycap.register_region('a:b')(lambda *_: 0)", "lower-case letters"),
    ],
)
def test_a_plugin_that_does_not_load_is_named(tmp_path, code, message):
    (plugin := tmp_path / "mine.py").write_text(f"import raycap\n{code}")
    with pytest.raises(raycap.InputError, match=f"mine.py: .*{message}"):
        raycap.dry_run(**write_dataset(tmp_path, 1), plugins=plugin)


def test_an_installed_plugin_is_listed_beside_the_built_in_parts(tmp_path, monkeypatch):
    documented_plugin(tmp_path)
    (installed := tmp_path / "mine-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[raycap.plugins]\nmine = mine\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    listed = json.loads(cli("plugins", "--json").stdout)
    assert listed.keys() == {"region", "fill", "metric", "verdict", "captioner", "format"}
    assert {"text", "top"} < set(listed["region"]) and "longer" in listed["metric"]


def test_flags_spec_keys_keywords_and_help_agree():
    keywords = inspect.signature(raycap.run).parameters
    command = typer.main.get_command(app).commands["run"]
    assert {p.name for p in command.params} - keywords.keys() == {"dry_run", "as_json"}
    assert raycap.RunSpec(images="i", out="o").as_json().keys() == keywords.keys() - {
        "spec",
        "webhook",
    }
    assert keywords["max_tokens"].default == 40 and keywords["max_tokens"].annotation is int
    text = pydoc.render_doc(raycap.run)
    assert "**" not in text and all(p.help in text for p in command.params if p.name in keywords)
