"""Captioners as users write them."""

import numpy as np


class Brightness:
    """The brighter the top of an image, the longer its caption."""

    def caption(self, images, prompt):
        means = [int(np.asarray(image)[:20].mean()) for image in images]
        return [f"{'very ' * (mean // 20)}bright at {mean}" for mean in means]


class Scored(Brightness):
    def score(self, images, prompt, captions):
        said = np.array([int(caption.split()[-1]) for caption in captions])
        return -abs(said - [np.asarray(image)[:20].mean() for image in images])
