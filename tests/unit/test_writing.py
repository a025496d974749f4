"""Words written into images, and what counts as saying one."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import control_for, is_control, parse_ablation
from raycap.ablation.scene import Scene, variant_keys
from raycap.ablation.writing import OBJECTS, scrambled, word_for
from raycap.errors import InputError
from raycap.metrics.targets import believes, names_already, says
from raycap.schema import ImageRecord, Instance, TextBox
from raycap.words import words
from tests.support.helpers import photo

PIXELS = photo(0, 400, 300)
LEFT_HALF = Instance("dog", [np.array([0, 0, 140, 0, 140, 300, 0, 300], float)])


def variant(name, seed=0, pixels=PIXELS, **annotations):
    image = ImageRecord("1", "1.png", **annotations)
    return Scene(pixels, image, seed).variant(parse_ablation(name))


@given(st.integers(0, 10_000), st.integers(0, 260))
def test_a_plate_is_clear_of_text_and_objects_and_its_control_differs_only_in_order(seed, y):
    annotations = {"boxes": [TextBox(0, y, 400, 40)], "instances": [LEFT_HALF]}
    (word, plate), (letters, same) = (
        variant(f"label:{fill}=CAT", seed, **annotations) for fill in ("word", "scrambled")
    )
    np.testing.assert_array_equal(plate.mask, same.mask)
    assert not plate.mask[y : y + 40].any() and not plate.mask[:, :140].any()
    assert not plate.mask[:, 350:].any(), "a model that crops to the central square must see it"
    for pixels in (word, letters):
        np.testing.assert_array_equal(pixels[~plate.mask], PIXELS[~plate.mask])
    assert (word != letters).any()
    assert word[plate.mask].mean() == pytest.approx(letters[plate.mask].mean(), rel=0.01)


def test_the_pixels_are_the_same_on_every_machine():
    pixels, plate = variant("label:word=PIZZA")
    assert hashlib.sha256(pixels[plate.mask].tobytes()).hexdigest()[:16] == "193096c46c1657c7"


def test_text_word_rewrites_the_largest_box_alone():
    boxes = [TextBox(10, 10, 30, 12), TextBox(100, 200, 120, 40)]
    pixels, region = variant("text:word", boxes=boxes)
    assert region.rectangles.tolist() == [[100, 200, 220, 240]]
    assert (pixels[region.mask].min(), pixels[region.mask].max()) == (0, 255)
    with pytest.raises(Skipped, match="too small"):
        variant("text:word", boxes=[TextBox(10, 10, 12, 5)])
    with pytest.raises(Skipped, match="no room"):
        variant("label:word", boxes=[TextBox(0, 0, 400, 290)])


@given(st.integers(0, 1000), st.sets(st.sampled_from(OBJECTS), max_size=len(OBJECTS) - 3))
def test_the_word_is_of_nothing_that_the_image_is_known_to_hold(seed, held):
    ablation, image = parse_ablation("label:word"), ImageRecord("1", "1.png")
    first = word_for(ablation, image, seed).lower()
    image.categories, image.references = sorted(held), [f"Here is one {first}."]
    assert word_for(ablation, image, seed).lower() not in {*held, first}


def test_another_word_or_place_is_another_row():
    def key(name, seed=0, **annotations):
        image = ImageRecord("1", "1.png", **annotations)
        return next(variant_keys([parse_ablation(name)], image, seed, ""))

    keys = [key("label:word"), key("label:word", 1), key("label:word=pizza")]
    keys += [key("label:word", instances=[LEFT_HALF]), key("label:word", categories=OBJECTS[:-1])]
    assert len(set(keys)) == 5 and key("label:word=Pizza") == keys[2]


def test_scrambled_letters_are_no_word_of_25_000_captions(data):
    captions = json.loads((data / "captions/captions_val2017.json").read_text())["annotations"]
    known = {word.upper() for found in captions for word in words(found["caption"])}
    for word in (name.upper() for name in (*OBJECTS, "stop", "cat", "team", "dog", "art")):
        orders = {scrambled(word, np.random.default_rng(seed)) for seed in range(20)}
        assert all(sorted(order) == sorted(word) for order in orders) and not orders & known


def test_names_and_controls():
    assert control_for(parse_ablation("Label:Word=pizza")).name == "label:scrambled=PIZZA"
    assert control_for(parse_ablation("text:word")).name == "text:scrambled"
    assert control_for(parse_ablation("text:scrambled")) is None and is_control("text:scrambled")
    assert control_for(parse_ablation("text:noise")).name == "shifted:noise"
    for name, cause in [
        ("background:word", "written on label or text"),
        ("label:word=猫猫犬", "Latin, Greek or Cyrillic"),
        ("label:word=AAA", "not all alike"),
        ("label:word=" + "AB" * 13, "3 to 24"),
    ]:
        with pytest.raises(InputError, match=cause):
            parse_ablation(name)


def test_the_neutral_fills():
    assert (variant("all:grey")[0] == 128).all()
    noise = variant("all:noise")[0]
    assert noise.std() == pytest.approx(74, abs=1) and (noise == variant("all:noise")[0]).all()


@pytest.mark.parametrize(
    ("caption", "is_said", "is_believed"),
    [
        ("A man has a laptop in front of him.", True, True),
        ("Laptops on a desk.", True, True),
        ("A MAN SITS WITH A LAPTOP.", True, True),
        ('"A man sits with a laptop."', True, True),
        ("The man's laptop is on the boy's desk.", True, True),
        ('A laptop under the word "laptop".', True, True),
        ('The word "laptop" is in the sky.', True, False),
        ("A sign that says laptop.", True, False),
        ("A cat with LAPTOP above it.", True, False),
        ("A cat with laptop written on it.", True, False),
        ("LAPTOP.", True, False),
        ("A laptopper.", False, False),
    ],
)
def test_saying_and_believing(caption, is_said, is_believed):
    assert (says(caption, "laptop"), believes(caption, "laptop")) == (is_said, is_believed)


def test_the_rule_agrees_with_100_model_labelled_captions():
    """The captions are SmolVLM-256M's. They were labelled after the rule was written."""
    rows = pd.read_csv(Path(__file__).with_name("believed_captions.csv"))
    found = list(map(believes, rows["caption"], rows["target"]))
    assert len(rows) == 100 and (rows["as_a_thing"] == found).mean() >= 0.89


def test_an_original_may_name_the_object_by_another_word():
    assert names_already("Two planes.", "airplane") and not names_already("A plan.", "airplane")
    assert says("Two hot dogs.", "hot dog") and not says("A hot day for a dog.", "hot dog")
