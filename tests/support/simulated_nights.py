"""Nights of a model that is played by people.

Of each image's five captions in COCO val2017, two are its references, and each night's caption is
one of the other three with a word left out. CIDEr-D then varies as much from night to night as it
does between SmolVLM-256M and SmolVLM-500M.
"""

import json
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from raycap.metrics.object_names import SYNONYMS, ObjectNames
from raycap.schema import ImageRecord
from raycap.workflows.regression.analysis.comparison import compare_outcomes
from raycap.workflows.regression.analysis.measures import measures_of
from raycap.workflows.regression.analysis.outcome import Outcome
from raycap.workflows.study.options import RunSpec
from tests.support.loopback import REPOSITORY

NIGHTS = 200

SHIPPED = RunSpec(REPOSITORY / "jobs/nightly.yaml").gates

ABLATION = "background:blackout"


class World:
    def __init__(self, captions_file, seed=0, references=True):
        said = defaultdict(list)
        for note in json.loads(captions_file.read_bytes())["annotations"]:
            said[str(note["image_id"])].append(note["caption"].strip())
        names = ObjectNames(SYNONYMS)
        self.random, self.said, self.images = np.random.default_rng(seed), said, {}
        for image_id, its in said.items():
            image = self.images[image_id] = ImageRecord(image_id, f"{image_id}.jpg")
            if references:
                image.references = its[3:]
                image.categories = sorted({c for text in its[3:] for c in names.mentions(text)})

    def sample(self, size):
        return self.random.choice(list(self.said), size, replace=False).tolist()

    def night(self, ids):
        captions = {}
        for image_id in ids:
            words = self.said[image_id][self.random.integers(3)].split()
            del words[self.random.integers(len(words))]
            captions[image_id] = " ".join(words)
        rows = pd.DataFrame({"image_id": ids, "ablation": ABLATION, "group": "A", "area": 0.5})
        rows["jaccard"] = self.random.beta(2, 3, len(ids))
        record = {"spec": {"seed": 0}, "categories": list(SYNONYMS)}
        images = {image_id: self.images[image_id] for image_id in ids}
        files = pd.DataFrame({"file_name": [f"{i}.jpg" for i in ids], "file_size": 0}, ids)
        originals = pd.DataFrame({"caption": captions, "truncated": 0.0})
        return Outcome(record, files, images, originals, rows, {})

    def worsened(self, night, metric, loss):
        """Each image is spoilt by chance, so that the loss is the expected one."""
        ids, said = list(night.ids), night.originals["caption"]
        if "@" in metric:
            night.rows["jaccard"] -= loss
            return night
        spoilt = {
            "cider": np.roll(list(said), 1),
            "chair_sentence": said + " toaster",
            "duplicate": [self.said[ids[n % 50]][4] for n in range(len(ids))],
        }[metric]
        whole = replace(night, originals=night.originals.assign(caption=spoilt))
        good, bad = (measures_of(side, night.images)[metric].value for side in (night, whole))
        chosen = self.random.random(len(ids)) < loss / abs(good - bad)
        return replace(night, originals=night.originals.assign(caption=said.mask(chosen, spoilt)))


def verdict(baselines, night, gates):
    """The gates that trip, as `raycap nightly` judges them."""
    found = [compare_outcomes(base, night, gates, len(baselines)) for base in baselines]
    return {reason.split()[0] for compared in found for reason in compared["reasons"]}


def false_alarms(world, size, gates, nights=NIGHTS):
    """By gate, and in all. Each night the set loses and gains half a percent of its images."""
    ids, turnover = world.sample(size), max(1, size // 200)
    anchor = good = world.night(ids)
    tripped = Counter()
    for _ in range(nights):
        kept = set(ids)
        new = [image_id for image_id in world.sample(size) if image_id not in kept][:turnover]
        ids = world.random.permutation(ids).tolist()[turnover:] + new
        night = world.night(ids)
        if len(set(anchor.ids) & set(ids)) < size / 4:
            anchor = good  # as a user would with --accept
        names = verdict([good] if good is anchor else [good, anchor], night, gates)
        tripped.update([*names, "nights"] if names else [])
        good = good if names else night
    return tripped


def power(world, gate, gates, rounds, size=2000):
    """The share of nights with three times the gate's tolerance lost on which it trips."""
    trips = 0
    for _ in range(rounds):
        ids = world.sample(size)
        night = world.worsened(world.night(ids), gate.metric, 3 * gate.tolerance)
        trips += gate.metric in verdict([world.night(ids), world.night(ids)], night, gates)
    return trips / rounds
