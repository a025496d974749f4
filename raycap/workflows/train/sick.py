"""SICK (Marelli et al. 2014): sentence pairs with a relatedness from 1 to 5."""

from typing import NamedTuple

from raycap import storage
from raycap.datasets.tables import number_column, read_table, text_column
from raycap.errors import InputError


class Pair(NamedTuple):
    first: str
    second: str
    score: float


def read_sick(folder: str) -> dict[str, list[Pair]]:
    """The splits `train`, `trial` and, if its annotated file is there, `test`."""
    names = {entry.name.lower(): entry.name for entry in storage.files_under(folder)}
    splits = {}
    for split, file in (("train", "train"), ("trial", "trial"), ("test", "test_annotated")):
        if name := names.get(f"sick_{file}.txt"):
            splits[split] = read_pairs(storage.join(folder, name))
        elif split != "test":
            raise InputError(f"{folder}: holds no SICK_{file}.txt")
    return splits


def read_pairs(location: str) -> list[Pair]:
    table = read_table(location, ["sentence_a", "sentence_b", "relatedness_score"])
    scores = number_column(table, "relatedness_score", location)
    if len(scores) < 2 or not ((scores >= 1) & (scores <= 5)).all():
        raise InputError(f"{location}: needs pairs, each with a relatedness_score from 1 to 5")
    sides = (text_column(table, name) for name in ("sentence_a", "sentence_b"))
    return list(map(Pair._make, zip(*sides, scores.tolist(), strict=True)))
