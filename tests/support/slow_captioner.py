"""A user's own captioner, as `raycap submit` ships it."""

import hashlib
import os
import time
from pathlib import Path


class Slow:
    """Does part of a job slowly, and the rest only once it is told to hurry."""

    done = 0

    def caption(self, images, prompt):
        if folder := os.environ.get("WITNESS_FOLDER"):
            Path(folder, _node()).touch()
            self.done += len(images)
            while not Path(folder).with_name("hurry").exists():
                time.sleep(0.02 * len(images))
                if self.done < 300:
                    break
        return [" ".join(hashlib.sha256(image.tobytes()).hexdigest()[:8]) for image in images]


def _node():
    import ray

    return ray.get_runtime_context().get_node_id()
