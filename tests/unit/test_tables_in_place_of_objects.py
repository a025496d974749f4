"""What a large job holds in arrays behaves as the plain objects would."""

import pickle
from dataclasses import asdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raycap.datasets.image_files import stored_order
from raycap.datasets.image_table import ImageTable
from raycap.datasets.parquet_images import Cell
from raycap.metrics.scoring import Scorer
from raycap.runs.key_set import KeySet
from raycap.schema import ImageRecord, Instance, TextBox
from raycap.seeding import digest
from raycap.storage.archives import Member

KEYS = st.lists(st.text("ab0", min_size=1, max_size=3), max_size=12)


@given(KEYS, KEYS, KEYS)
def test_a_key_set_is_a_set(wanted, stored, committed):
    keys, plain, expected = KeySet.of(wanted), set(wanted), []
    allowed = np.arange(len(stored)) % 3 > 0
    for key, may in zip(stored, allowed, strict=True):
        expected.append(may and key in plain)
        plain -= {key} if may else set()
    assert keys.take(np.array(stored, "S"), allowed).tolist() == expected
    for key in committed:
        assert (key in keys) == (key in plain)
        keys.discard(key)
        plain.discard(key)
    assert sorted(keys) == sorted(plain) and len(keys) == len(plain)


def test_records_come_back_from_a_table_as_they_went_in():
    outline = [np.array([0, 0.5, 4, 0, 4, 4]), np.array([7.0, 7, 9, 7, 9, 9])]
    images = [
        ImageRecord("1", "a.png", member=Cell("b.parquet", "v", 1, 0, 9), categories=[]),
        ImageRecord("2", "é.png", 5, "v", [(4, 3)], "C", [TextBox(1.0, 2.5, 3.0, 4.0, False, "x")]),
        ImageRecord(
            "3", "c", instances=[Instance("cat", outline), Instance("dog", [], "0a", True)]
        ),
        ImageRecord("4", "d", member=Member("a.tar", "v", 512, 7), columns={"source": "web"}),
        ImageRecord("5", "e", member=Cell("b.parquet", "v", 0, 3, 9), references=["a cat"]),
    ]
    table = ImageTable.of(images)
    table.move_to_disk()
    for start in range(len(images)):
        sent = pickle.loads(pickle.dumps(table[start:]))
        assert digest(list(map(asdict, sent))) == digest(list(map(asdict, images[start:])))
    expected = sorted(range(len(images)), key=lambda place: stored_order(images[place]))
    assert table.stored_order().tolist() == expected


def test_cider_counted_in_batches_is_the_same(monkeypatch):
    random = np.random.default_rng(0)
    said = [" ".join(its) for its in random.choice(["a", "red", "dog", "bus", "on"], (80, 5))]
    references = [[] if n % 7 == 0 else said[n : n + 2] for n in range(0, 40, 2)]

    def scores():
        return Scorer(["cider_diff"], references).score(said[40:60], said[60:], references)

    expected = scores()
    monkeypatch.setattr("raycap.metrics.scoring.CORPUS_BATCH", 3)
    assert scores() == expected and len(set(expected["cider_diff"])) > 10
