import json
import zlib
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import raycap
from raycap.captioners.decoding.search import Beams, Stop, decode
from raycap.captioners.kinds import resolve_local
from raycap.datasets.manifest import sample_images
from raycap.metrics.priors.counts import WordCounts
from raycap.metrics.priors.typical import typical_words, visual_words
from raycap.nn import vision_tower
from raycap.settings import CaptionSettings
from raycap.spec import JobSpec
from raycap.words import STOP_WORDS, words
from raycap.workflows.story.albums import read_albums
from raycap.workflows.story.storyteller import Storyteller
from raycap.workflows.story.telling import LIKELY, rule_for, tell
from raycap.workflows.story.word_rules import decode_words
from tests.support.helpers import photo
from tests.support.random_models import save_tiny

# Several spellings of one word, and pieces that go on with a word.
PIECES = ["", " the", " a", " cat", " Cat", " c", "at", "tle", "s", " dog", " sun", "ny", ","]
WORDS = st.sampled_from(["cat", "cattle", "cats", "dog", "sun", "sunny", "the"])
STOP = Stop(frozenset([0]), 14)


def text(tokens):
    return "".join(PIECES[token] for token in tokens)


class Babbler:
    """Its logits are a seeded function of all that it has read."""

    def __init__(self, seed, read=()):
        self.seed, self.read = seed, read

    def logits(self):
        random = torch.Generator().manual_seed(zlib.crc32(repr((self.seed, self.read)).encode()))
        return torch.randn(1, len(PIECES), generator=random)

    def step(self, tokens):
        found = []
        for token in tokens[0].tolist():
            self.read += (token,)
            found.append(self.logits())
        return torch.stack(found, 1)

    def copy(self):
        return Babbler(self.seed, self.read)

    def adjust(self, scores):
        return scores


def said(seed, rule):
    return text(decode_words(Babbler(seed), Babbler(seed).logits(), STOP, text, rule))


@given(st.lists(st.integers(), min_size=1, max_size=5))
def test_no_content_word_repeats_in_a_story(seeds):
    told = []
    for seed in seeds:
        told.append(said(seed, rule_for("no-repeat", told, (), None)))
    content = [word for word in words(" ".join(told)) if word not in STOP_WORDS]
    assert len(content) == len(set(content))


@given(st.integers(), st.sets(WORDS), st.sets(WORDS))
def test_the_grounded_rule_blocks_a_word_only_when_it_should(seed, visual, likely):
    rule = rule_for("grounded", [], visual, lambda word: LIKELY * (2 if word in likely else 0.5))
    banned = visual - likely - STOP_WORDS
    assert all(rule(word, []) == (word in banned) for word in [*visual, *likely, "other"])
    free = words(text(decode(Babbler(seed), Babbler(seed).logits(), STOP, Beams())[0].tokens))
    ruled = words(said(seed, rule))
    assert banned.isdisjoint(ruled)
    faults = [n for n, word in enumerate(free) if rule(word, free[:n])]
    # The last good word may grow a piece, where the blocked one began.
    agreed = max(0, faults[0] - 1) if faults else None
    assert ruled[:agreed] == free[:agreed]


def albums_of(folder, stories=None):
    found = read_albums(str(folder), sample_images(JobSpec(images=folder, out=".")).images, stories)
    return {album.story_id: [name.rpartition("/")[2] for name in album.photos] for album in found}


def save(path, hours=None):
    path.parent.mkdir(exist_ok=True)
    exif = Image.Exif()
    if hours is not None:
        taken = (datetime(2020, 1, 1) + timedelta(hours=hours)).strftime("%Y:%m:%d %H:%M:%S")
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    Image.fromarray(photo(zlib.crc32(path.name.encode()))).save(path, exif=exif)


def test_folders_are_albums_by_time_or_by_name(tmp_path):
    for name, hours in (("a", 48), ("b", 0), ("c", 97)):
        save(tmp_path / f"trip/{name}.jpg", hours)
    for number in range(12):
        save(tmp_path / f"long/{number}.jpg")
    assert albums_of(tmp_path) == {
        "long part 1": [f"{n}.jpg" for n in range(6)],
        "long part 2": [f"{n}.jpg" for n in range(6, 12)],
        "trip event 1": ["b.jpg", "a.jpg"],
        "trip event 2": ["c.jpg"],
    }


def test_vists_own_layout(tmp_path):
    for name in ("11.jpg", "12.png"):
        save(tmp_path / name)
    entries = [
        [
            {
                "story_id": "5",
                "photo_flickr_id": f,
                "worker_arranged_photo_order": n,
                "original_text": "Fun.",
            }
        ]
        for f, n in (("11", 1), ("12", 0))
    ]
    (file := tmp_path / "vist.json").write_text(json.dumps({"albums": [], "annotations": entries}))
    assert albums_of(tmp_path, str(file)) == {"5": ["12.png", "11.jpg"]}
    assert raycap.count_priors(file).counts == {"fun": 2}


def test_typical_and_visual_words():
    captions = WordCounts.of(["a dog", "a dog day", "a red day", "day"])
    stories = WordCounts.of(["fun day", "fun dog day", "a day", "day"])
    found = typical_words({"captions": captions, "stories": stories}, 1)
    assert found["stories"] == [{"word": "fun", "count": 2, "npmi": pytest.approx(0.5)}]
    assert visual_words(captions, stories) == {"dog", "red"}


def test_each_photo_is_encoded_once(tmp_path, monkeypatch):
    encoded, encode = [], vision_tower.VisionTower.__call__
    monkeypatch.setattr(
        vision_tower.VisionTower, "__call__", lambda s, t: encoded.extend(t) or encode(s, t)
    )
    model = resolve_local(
        CaptionSettings(model=save_tiny("idefics3", tmp_path), max_tokens=6)
    ).local()
    encoded.clear()  # of the tiles on which the model proved itself
    teller = Storyteller(model, [photo(n) for n in range(3)], True)
    for tier, strategy in (
        ("isolation", "greedy"),
        ("sequence", "greedy"),
        ("story", "beam"),
        ("story", "grounded"),
    ):
        assert len(tell(teller, [0, 1, 2], tier, strategy, {"cat", "dog"})) == 3
    assert len(encoded) == 3


def test_a_job_tells_albums_with_missing_and_single_photos(no_ray, tmp_path):
    for name in "abcd":
        save(tmp_path / f"images/{name}.jpg")
    (tmp_path / "images/broken.jpg").write_bytes(b"")
    stories = [
        {"story_id": 1, "images": ["a.jpg", "gone.jpg", "b.jpg", "broken.jpg", "c.jpg"]},
        {"story_id": "<i>", "images": ["d.jpg"], "descriptions": [None]},
    ]
    (tmp_path / "stories.json").write_text(json.dumps(stories))
    options = {"images": tmp_path / "images", "stories": tmp_path / "stories.json", "max_tokens": 6}
    result = raycap.story(
        **options, model=save_tiny("idefics3", tmp_path / "m"), out=tmp_path / "out"
    )
    rows = result.rows()
    first = rows[rows["story_id"] == "1"].set_index("probe")
    assert rows["story_id"].value_counts().to_dict() == {"1": 9, "<i>": 8}
    assert all(
        len(row.sentences) == 3 and list(row.missing) == ["gone.jpg", "broken.jpg"]
        for row in first.itertuples()
    )
    assert list(first.loc["swap", "photos"]) == ["a.jpg", "d.jpg", "c.jpg"]
    assert list(first.loc["shuffle", "altered"]) == [0, 1, 2]
    assert [cell["probe"] for cell in result.summary["probes"]] == ["blank", "swap", "shuffle"]
    page = Path(result.report).read_text()
    assert "Told without: gone.jpg" in page and "<i>" not in page
