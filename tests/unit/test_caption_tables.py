"""Captions in tables, as programs and people write them."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raycap
from raycap.captioners.reasoning import StillThinking, answer_of, holds_reasoning
from raycap.datasets.caption_cells import NULLS, captions_in
from raycap.datasets.caption_files import read_caption_blocks
from raycap.datasets.references import read_references
from raycap.datasets.tables import parse_table
from raycap.errors import InputError
from raycap.workflows.study.pairs import read_pairs, read_results

SAID = {
    "1.jpg": ['"STOP sign on a pole', "A dog's ball, red."],
    "2.jpg": ["[unclear] Un café"],
    "3.jpg": ["A bus.", 'A toy of 24"'],
}
LINES = [(name, text) for name, its in SAID.items() for text in its]


def listed(spell):
    return pd.DataFrame({"filename": list(SAID), "raw": list(map(spell, SAID.values()))})


def wide(*columns):
    return pd.DataFrame([[*its, None][:2] for its in SAID.values()], SAID, columns).rename_axis(
        "image"
    )


FILES = {
    "python.csv": listed(repr).to_csv(),
    "json.csv": listed(json.dumps).to_csv(),
    "tuple.csv": listed(tuple).to_csv(),
    "numpy.csv": listed(lambda its: str(np.array(its))).to_csv(),
    "array.csv": listed(lambda its: repr(np.array(its, object))).to_csv(),
    "objects.csv": listed(lambda its: repr([{"raw": text} for text in its])).to_csv(),
    "spelt.parquet": listed(repr).to_parquet(),
    "wide.csv": wide("caption", "caption2").to_csv(),
    "spaced.csv": wide("Caption 1", "Caption 2").to_csv(sep=";"),
    "wide.parquet": wide("reference_0", "reference_1").to_parquet(),
    "wide.jsonl": wide("caption", "caption.1").reset_index().to_json(orient="records", lines=True),
    "unquoted.tsv": "file_name\tcaption\n" + "".join(f"{n}\t{text}\n" for n, text in LINES),
    "twice.json": "{" + ", ".join(f"{json.dumps(n)}: {json.dumps(t)}" for n, t in LINES) + "}",
    "nulls.json": json.dumps({name: [None, *its] for name, its in SAID.items()}),
    "titled.txt": "Flickr\n\n" + "".join(f"{name}#0\t{text}\n" for name, text in LINES),
}


def written(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(tmp_path / name)


def bare(location):
    return [text for block in read_caption_blocks(location) for text in block.to_pylist()]


@pytest.mark.parametrize("name", FILES)
def test_every_caption_of_an_image_is_read(tmp_path, name):
    location = written(tmp_path, name, FILES[name])
    assert {n: image.items for n, image in read_references(location).images.items()} == SAID
    assert bare(location) == [text for _, text in LINES]


captions = st.text("ab '\",\\\n\té😀]", min_size=1).map(str.strip).filter(bool)


@given(st.lists(captions.filter(lambda text: text not in NULLS), min_size=1, max_size=4))
def test_a_list_in_a_cell_is_the_list_that_was_written(texts):
    for spell in (repr, json.dumps, lambda its: str(np.array(its, object))):
        assert captions_in(spell(texts)) == texts


@given(st.lists(st.text('ab ",;\n1', min_size=1), min_size=1), st.sampled_from(",;\t"))
def test_a_table_that_is_quoted_properly_is_read_as_written(texts, separator):
    rows = [[f"x{n}.jpg", f"a{text}b"] for n, text in enumerate(texts)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([["image", "caption"], *rows])
    table = parse_table(file.getvalue().encode(), "t.csv", ["image", "caption"])
    assert table.to_numpy().tolist() == rows


def test_stray_quotes_swallow_no_row_between_commas_either(tmp_path):
    location = written(tmp_path, "a.csv", 'image,caption\n1.jpg,"STOP\n2.jpg,A cat\n3.jpg,24"\n')
    assert bare(location) == ['"STOP', "A cat", '24"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption\n1.jpg,\"['A dog.', 'A ca\"\n", "row 1 holds a list that is cut off"),
        ("image,caption\n1.jpg,\"['A dog.' ... 'A cat.']\"\n", "cut off or miswritten"),
        ('{"image": "1.jpg", "caption": {"score": 1}}', "an object with no caption, only score"),
        ("1.jpg#0\tA dog\n1.jpg#1\tA very\nlong cat\n", "line 3: 'long cat' does not begin"),
        ('image\tcaption\n1.jpg\tA dog\n2.jpg\t"A cat, ru', "line 3: not valid CSV"),
    ],
)
def test_captions_that_cannot_be_read_for_sure_are_refused(tmp_path, content, message):
    for read in (read_references, bare):
        with pytest.raises(InputError, match=message):
            read(written(tmp_path, "captions.txt", content))


@pytest.mark.parametrize("lines", [["Bus#12 at a stop", "A dog.", "A cat."], ["Bus#12 at a stop"]])
def test_a_caption_that_looks_like_a_label_is_a_caption(tmp_path, lines):
    assert bare(written(tmp_path, "plain.txt", "\n".join(lines))) == lines


def test_a_pipelines_output_is_its_text_and_a_missing_result_is_named(tmp_path):
    results = pd.DataFrame({"image_id": [1], "caption": [[{"generated_text": "a dog"}]]})
    for name, content in (
        ("r.json", results.to_json(orient="records")),
        ("r.csv", results.to_csv()),
    ):
        assert read_results(written(tmp_path, name, content))[1] == ["a dog"]
    for second, message in [
        ({"caption": None}, "image 2 has no result"),
        ({}, "image 2 has no result"),
        ({"caption": "Error", "status": "timeout"}, "its status is timeout"),
        ({"caption": ["a", "b"]}, "row 2 has 2 captions"),
    ]:
        rows = [{"image_id": 1, "caption": ""}, {"image_id": 2} | second]
        with pytest.raises(InputError, match=message):
            read_results(written(tmp_path, "r.json", json.dumps(rows)))


def test_only_a_pair_with_both_captions_and_a_good_status_is_ok(tmp_path):
    rows = [
        {"ablated": "", "status": "Success"},
        {"ablated": "half \ud83d"},
        {"ablated": None},
        {},
        {"ablated": "x", "status": "FAILED"},
        {"ablated": "x", "status": "timeout"},
        {"status": "skipped"},
    ]
    lines = [json.dumps({"image_id": n, "original": "a"} | row) for n, row in enumerate(rows)]
    found = read_pairs(written(tmp_path, "pairs.jsonl", "\n".join(lines))).to_pydict()
    assert found["status"] == ["ok"] * 2 + ["error"] * 4 + ["skipped"]
    assert found["ablated"][:2] == ["", "half \ufffd"]
    assert found["reason"][3:6:2] == ["a caption is missing", "its status is timeout"]

    table = "image_id,original,ablated\n1,a,\n2,a,b\n3,a"
    assert read_pairs(written(tmp_path, "p.csv", table + "\n"))["status"][2].as_py() == "error"
    with pytest.raises(InputError, match="line 4: the file breaks off"):
        read_pairs(written(tmp_path, "p.csv", table))
    with pytest.raises(InputError, match="truncated holds 'wahr'"):
        read_pairs(written(tmp_path, "p.csv", "image_id,original,ablated,truncated\n1,a,b,WAHR"))


def test_a_folder_is_counted_without_what_only_describes_it(tmp_path):
    for name in ("README.md", "readme.txt", "LICENSE", "make.py", "1.jpg", "a.txt", "part-00000"):
        written(tmp_path, name, "a dog")
    for _ in range(2):
        assert raycap.count_priors(tmp_path, tmp_path / "priors").captions == 2


def test_a_caption_too_long_for_the_priors_costs_only_its_place_there(tmp_path):
    pairs = pd.DataFrame({"image_id": [1, 2], "original": ["dog " * 2100, "dog"], "ablated": "cat"})
    result = raycap.score(written(tmp_path, "p.csv", pairs.to_csv()), tmp_path / "out", metrics=[])
    assert result.summary["rows"]["ok"] == 2
    assert list(result.summary["input_problems"].values()) == [1]
    priors = raycap.count_priors(tmp_path / "out/priors/original")
    assert (priors.captions, priors.counts) == (1, {"dog": 1})


@pytest.mark.parametrize(
    "reply",
    [
        "<think>\nHm.\n</think>\n\nA kite.",
        "The template opened this.</think>A kite.",
        "<THINKING>Hm.</THINKING><answer>A kite.</answer>",
        "[THINK]Hm.[/THINK]A kite.",
        "◁think▷Hm.◁/think▷A kite.",
    ],
)
def test_a_models_thoughts_are_not_its_caption(reply):
    assert answer_of(reply) == "A kite." and holds_reasoning(reply)


def test_thoughts_with_no_answer_are_no_caption():
    for reply in ("<think>Hm, there is", "<think>Hm.</think>"):
        with pytest.raises(StillThinking, match="--max-tokens"):
            answer_of(reply)
    assert answer_of(sign := "A sign says <think> big.") == sign and not holds_reasoning(sign)
