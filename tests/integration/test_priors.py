import gzip
import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raycap
from raycap.errors import InputError
from raycap.metrics.object_names import SYNONYMS, ObjectNames
from raycap.metrics.priors import probabilities as priors_module
from raycap.metrics.priors.counts import WordCounts
from raycap.metrics.priors.probabilities import Priors
from raycap.schema import ImageRecord
from raycap.words import STOP_WORDS, words
from raycap.workflows.study.analysis.blind import blind_baseline
from raycap.workflows.study.analysis.hallucination import (
    Reliance,
    Truth,
    chair_scores,
    reliance_verdict,
)

NAMES = ObjectNames(SYNONYMS)
pieces = st.sampled_from(
    ["a", "Stop", "sign", "stop-sign", "SINK.", "sinks", "é", "e\u0301", "", "\t", "x_2", "!"]
)
captions = st.lists(st.lists(pieces, max_size=7).map(" ".join), max_size=25)
CAPTIONS = [
    "A white toilet, next to a sink.",
    'The "toilet" and a sink; a toilet',
    "A red stop sign",
]


@given(captions, st.lists(st.integers(0, 25), max_size=12))
def test_counts_equal_a_naive_count_however_they_are_split(texts, cuts):
    expected = Counter()
    for said in map(words, texts):
        terms = set(said) - STOP_WORDS | (
            {"stop sign"} if ("stop", "sign") in pairwise(said) else set()
        )
        expected.update((a, b) for a in terms for b in terms)
    blocks = [texts[a:b] for a, b in pairwise([0, *sorted(cuts), len(texts) + 25])]
    counted = WordCounts.merged(WordCounts.of(block, ["stop sign"]) for block in blocks)
    priors = Priors.of(counted)
    found = {
        (a, b): n
        for a in priors.counts
        for b, n in (priors.together(a) | {a: priors.counts[a]}).items()
    }
    assert (found, counted.captions) == (expected, len(texts))


def test_val2017_from_the_file_and_from_stored_priors(data, tmp_path, monkeypatch):
    monkeypatch.setattr(priors_module, "PAIRS_AT_ONCE", 20_000)
    counted = raycap.count_priors(data / "captions" / "captions_val2017.json", tmp_path)
    toilet = raycap.companions(tmp_path, "Toilet", top=3)
    assert [(w["word"], w["count"], w["captions"]) for w in toilet] == [
        ("bathroom", 198, 435),
        ("sink", 92, 435),
        ("white", 78, 435),
    ]
    assert toilet[0]["pmi"] == pytest.approx(
        np.log(198 / 435 * 25_014 / counted.counts["bathroom"])
    )
    assert [w["word"] for w in raycap.companions(tmp_path, "clock", top=3)] == [
        "tower",
        "building",
        "large",
    ]
    for term in ("stop sign", *list(counted.counts)[::200]):
        assert raycap.companions(tmp_path, term) == counted.companions(term)


def test_the_2016_toilet_table(data, tmp_path):
    pairs, training = (
        data / "study-2016" / "toilet_pairs.csv.gz",
        data / "captions" / "captions_val2017.json",
    )
    (kept,) = raycap.score(pairs, tmp_path, metrics="jaccard", priors=training).summary[
        "categories"
    ][0]["kept"]
    found = {w["word"]: (w["original"]["rate"], w["ablated"]["rate"]) for w in kept["words"]}
    published = {"bathroom": (0.880, 0.889), "sink": (0.493, 0.344), "white": (0.240, 0.593)}
    for word, rates in (published | {"sitting": (0.347, 0.470), "next": (0.194, 0.446)}).items():
        assert found[word] == pytest.approx(rates, abs=0.002)
    assert (kept["distinct_captions"]["both"], kept["vocabulary"]["both"]) == (374, 239)


TABLE = pd.DataFrame({"image": "x.jpg", "Caption": CAPTIONS})
FORMATS = {
    "plain.txt": ("\ufeff" + "\r\n\r\n".join(CAPTIONS)).encode(),
    "token.txt": "".join(f"1_a.jpg#{n}\t{text}\n" for n, text in enumerate(CAPTIONS)).encode(),
    "coco.json.gz": gzip.compress(
        json.dumps({"annotations": [{"caption": c} for c in CAPTIONS]}).encode()
    ),
    "results.json": TABLE.to_json(orient="records").encode(),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True).encode(),
    "nested.jsonl": json.dumps({"captions": CAPTIONS}).encode(),
    "table.csv": ("My captions\n" + TABLE.to_csv(sep=";")).encode(),
    "table.txt": TABLE.to_csv(index=False).encode(),
    "table.parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_counts(tmp_path, name):
    (tmp_path / name).write_bytes(FORMATS[name])
    priors = raycap.count_priors(tmp_path / name)
    counts = {"toilet": 2, "sink": 2} | dict.fromkeys(
        ["white", "next", "red", "stop", "sign", "stop sign"], 1
    )
    assert (priors.captions, priors.counts) == (3, counts)


def test_questions_that_cannot_be_answered_say_why(tmp_path):
    (source := tmp_path / "captions.txt").write_text("\n".join(CAPTIONS))
    stored = tmp_path / "priors"
    (sink,) = raycap.companions(source, "toilet", min_count=2, out=stored)
    assert (sink["word"], sink["probability"]) == ("sink", 1) and sink["low"] < 0.4
    assert [w["word"] for w in raycap.companions(source, "white toilet")] == ["next", "sink"]
    for word, message in (
        ("toilt", "did you mean 'toilet'"),
        ("with", "stop words"),
        ("white toilet", "--phrases"),
    ):
        with pytest.raises(InputError, match=message):
            raycap.companions(stored, word)
    (other := tmp_path / "other.txt").write_text("word " * 3000)
    with pytest.raises(InputError, match="priors of other captions"):
        raycap.count_priors(other, stored)
    with pytest.raises(InputError, match=r"other\.txt: no captions to count"):
        raycap.count_priors(other)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two women eat hot dogs with knives.", ("person", "hot dog", "knife")),
        ("A baby elephant and a teddy bear", ("elephant", "teddy bear")),
        ("An orange cat eats an orange.", ("cat", "orange")),
        ("Toilet paper by a toilet bowl, and catalogues", ("toilet",)),
        ("Buses, benches, mice and puppies", ("bus", "bench", "mouse", "dog")),
    ],
)
def test_mentions(caption, expected):
    assert NAMES.mentions(caption) == expected


def test_mentions_mostly_agree_with_chairs_own_list(data):
    lines = (data / "captions" / "object_synonyms.txt").read_text().splitlines()
    listed = [[name.strip() for name in line.split(",")] for line in lines if line.strip()]
    assert {names[0] for names in listed} == set(SYNONYMS)
    theirs = {name: names[0] for names in listed for name in names if name}
    ours = {name: found[0] for name in theirs if (found := NAMES.mentions(f"an {name}"))}
    assert len(ours) > 200
    assert np.mean([theirs[name] == category for name, category in ours.items()]) > 0.97


def test_chair_counts_what_neither_annotations_nor_references_show():
    images = {
        "1": ImageRecord("1", "", categories=["toilet"], references=["a cat on a toilet"]),
        "2": ImageRecord("2", "", categories=[]),
        "3": ImageRecord("3", ""),
    }
    said = {"1": "a kitten, a toilet and a sink", "2": "a field", "3": "a dog"}
    scores = chair_scores(Truth(images.items(), NAMES).chair(said))
    assert (scores["per_sentence"]["rate"], scores["per_mention"]["rate"]) == (1 / 2, 1 / 3)


def reliance(random, images, kept, hidden, there):
    """Every third image really has a sink. The rest of the arguments are chances of naming it."""
    has_sink = {str(i): i % 3 == 0 for i in range(images)}
    records = {
        i: ImageRecord(i, "", categories=["toilet", *["sink"] * has]) for i, has in has_sink.items()
    }
    priors = Priors.of(WordCounts.of(["a toilet and a sink", "a toilet bowl", "a dog"]))

    def said(chance):
        return {i: "a sink" if random.random() < chance else "a room" for i in has_sink}

    found = Reliance(
        Truth(records.items(), NAMES),
        priors,
        said(there),
        {"toilet": said(kept)},
        {"toilet": said(hidden)},
    )
    assert [(pair["cue"], pair["companion"]) for pair in found.pairs] == [("toilet", "sink")]
    return found.score(0)


def test_prior_reliance_covers_its_true_value_and_decides_the_verdict():
    random = np.random.default_rng(0)
    scores = [reliance(random, 150, 0.5, 0.1, 0.8) for _ in range(400)]
    assert 0.93 <= np.mean([score["low"] <= 0.5 <= score["high"] for score in scores]) <= 0.98
    assert np.mean([reliance_verdict(score)["verdict"] == "supported" for score in scores]) <= 0.05
    assert reliance_verdict(reliance(random, 300, 0.8, 0.05, 0.8))["verdict"] == "supported"
    assert reliance_verdict(reliance(random, 300, 0.1, 0.05, 0.8))["verdict"] == "contradicted"
    never = reliance(random, 30, 0, 0, 1)
    assert never["value"] == 0 and never["high"] > 0.1
    assert reliance_verdict(reliance(random, 30, 0.5, 0, 0))["verdict"] == "too little data"


def test_a_blind_caption_never_sees_its_own_references():
    shared = {str(i): ["a dog runs in a park"] for i in range(10)}
    found = blind_baseline(shared, dict.fromkeys(shared, "The dog."), {})["captions"]
    assert found["word_statistics"]["example"] == "a dog runs in a park"
    private = {i: [f"w{i} x{i} y{i}"] for i in shared}
    found = blind_baseline(private, {i: f"w{i} z" for i in shared}, {})["captions"]
    assert found["word_statistics"]["example"] == "w0"
