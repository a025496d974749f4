import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.names import NOISE
from raycap.ablation.regions import REGIONS
from raycap.ablation.scene import Scene
from raycap.errors import InputError
from raycap.schema import ImageRecord, Instance, TextBox
from tests.support.helpers import HEIGHT, WIDTH, photo

SQUARE = Instance("toilet", [np.array([40, 20, 80, 20, 80, 60, 40, 60], float)])
TRIANGLE = Instance("sink", [np.array([0, 0, 30, 0, 0, 30], float)])
quarters = st.integers(-40, 380).map(lambda n: n / 4)
sides = st.integers(1, 100).map(lambda n: n / 4)
boxes = st.lists(
    st.builds(TextBox, quarters, quarters, sides, sides), min_size=1, max_size=5
).filter(lambda found: any(box.touches((WIDTH, HEIGHT)) for box in found))


def variant(name, boxes=(), instances=(SQUARE, TRIANGLE), pixels=None, seed=0):
    image = ImageRecord("1", "1.png", boxes=list(boxes), instances=list(instances))
    return Scene(photo(0) if pixels is None else pixels, image, seed).variant(parse_ablation(name))


@given(boxes)
def test_a_box_covers_every_pixel_that_it_touches(found):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    touched = [
        (x + 1 > b.x) & (x < b.x + b.width) & (y + 1 > b.y) & (y < b.y + b.height) for b in found
    ]
    np.testing.assert_array_equal(variant("text:blackout", found)[1].mask, np.any(touched, 0))


def test_float_sums_do_not_reach_into_the_next_pixel():
    assert 2.2 + 34.8 + 1e-14 > 37
    assert variant("text:blackout", [TextBox(2.2, 0, 34.8 + 1e-14, 1)])[1].mask.sum() == 35


@given(
    boxes,
    st.sampled_from(["text", "shifted", "background", "keep=toilet", "object=sink"]),
    st.sampled_from(["blackout", "gaussian", "median", "median=15", "inpaint"]),
)
def test_fills_equal_a_whole_image_filter_inside_and_change_nothing_outside(found, region, fill):
    original = photo(0)
    pixels, hidden = variant(f"{region}:{fill}", found)
    np.testing.assert_array_equal(pixels[~hidden.mask], original[~hidden.mask])
    size = 15 if fill == "median=15" else 7 if region in ("text", "shifted") else 71
    if fill == "inpaint":
        repainted = np.where(hidden.mask[..., None], 255 - original, original)
        if region != "shifted":  # what is hidden has no say
            np.testing.assert_array_equal(
                pixels, variant(f"{region}:{fill}", found, pixels=repainted)[0]
            )
        return
    whole = {"blackout": original * 0, "gaussian": cv2.GaussianBlur(original, (7, 7), 7)}
    expected = whole[fill] if fill in whole else cv2.medianBlur(original, size)
    np.testing.assert_array_equal(pixels[hidden.mask], expected[hidden.mask])


def test_kernels_grow_with_large_images_and_auto_follows_the_box():
    large, box = photo(1, 1280, 80), TextBox(100, 20, 60, 21)
    for name, size in (("text:median", 15), ("text:median=auto", 21), ("text:median=5", 5)):
        pixels, region = variant(name, [box], pixels=large)
        expected = ndimage.median_filter(large[:, :200], (size, size, 1), mode="nearest")
        np.testing.assert_array_equal(pixels[region.mask], expected[region.mask[:, :200]])


def test_a_median_wider_than_opencv_allows_still_smooths():
    large = photo(1, 2600, 300)
    pixels = variant("all:median", pixels=large)[0].astype(float)
    assert abs(pixels.mean() - large.mean()) < 3
    assert abs(np.diff(pixels, axis=1)).mean() < 1


def test_regions_of_objects():
    masks = {
        r: variant(f"{r}:blackout")[1].mask
        for r in ("background", "keep=toilet", "object=toilet", "object=sink")
    }
    assert masks["object=toilet"].sum() == 1600
    np.testing.assert_array_equal(masks["keep=toilet"], ~masks["object=toilet"])
    np.testing.assert_array_equal(
        masks["background"], ~(masks["object=toilet"] | masks["object=sink"])
    )
    assert not REGIONS["keep"].applies(
        parse_ablation("keep=sink:median"), ImageRecord("1", "", instances=[SQUARE])
    )


@given(boxes, st.integers(0, 9))
def test_the_control_hides_as_much_elsewhere(found, seed):
    text = variant("text:blackout", found)[1].mask
    moved = variant("shifted:blackout", found, seed=seed)[1].mask
    assert moved.sum() == text.sum()
    assert not (moved & text).any()
    np.testing.assert_array_equal(moved, variant("shifted:median", found, seed=seed)[1].mask)


def test_the_control_goes_where_the_image_is_like_the_text():
    pixels = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    pixels[:, 56:] = np.kron(np.indices((16, 10)).sum(0) % 2 * 255, np.ones((4, 4)))[..., None]
    for seed in range(5):
        moved = variant("shifted:blackout", [TextBox(60, 24, 12, 12)], [SQUARE], pixels, seed)[
            1
        ].mask
        assert moved[20:60, 54:80].sum() >= 0.9 * moved.sum()


def test_boxes_move_one_by_one_and_then_the_control_is_skipped():
    corners = [TextBox(0, 0, 9, 9), TextBox(WIDTH - 9, HEIGHT - 9, 9, 9)]
    assert variant("shifted:blackout", corners)[1].mask.sum() == 162
    with pytest.raises(Skipped, match="no room"):
        variant("shifted:blackout", [TextBox(10, 10, 70, 50)])


@pytest.mark.parametrize(("width", "spot"), [(640, 1), (1920, 9)])
@pytest.mark.parametrize("level", [0, 255])
def test_noise_moves_a_centre_spot_by_eight_levels(width, spot, level):
    pixels = np.full((100, width, 3), level, np.uint8)
    moved = abs(variant("noise", pixels=pixels)[0].astype(int) - pixels)
    assert moved[50, width // 2].tolist() == [8, 8, 8]
    assert moved.sum() == 24 * spot


def test_names_have_one_spelling():
    assert parse_ablation(" Keep=Stop Sign:MEDIAN=031 ").name == "keep=stop sign:median=31"
    assert parse_ablation("Noise") == NOISE


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("text", "REGION:FILL"),
        ("txt:median", "did you mean 'text'"),
        ("text:blur", "unknown fill"),
        ("keep:median", "keep=CATEGORY"),
        ("text:median=4", "odd number"),
        ("text:blackout=3", "takes no size"),
        ("background:median=auto", "text boxes"),
        ("all:inpaint", "no pixel"),
    ],
)
def test_bad_names_are_explained(name, message):
    with pytest.raises(InputError, match=message):
        parse_ablation(name)
