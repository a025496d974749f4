"""The resizer against whichever Pillow is installed."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from raycap.captioners.smolvlm import resample

size = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.mark.parametrize("has_rule", [True, False])
@given(size, size, st.sampled_from(list(resample.FILTERS)))
@example((3, 700), (9, 60), 1)
def test_it_equals_pillow(has_rule, source, target, kind):
    pixels = np.random.default_rng(1).integers(0, 256, (*source[::-1], 3), np.uint8)
    assert resample._order().__name__ == "<lambda>"
    with pytest.MonkeyPatch.context() as patch:
        if not has_rule:
            patch.setattr(resample, "_order", lambda: resample._pillow_starts_vertically)
        (resized,) = resample.ResizeChain(pixels, [target], kind).resized
    assert np.array_equal(resized, Image.fromarray(pixels).resize(target, kind))
