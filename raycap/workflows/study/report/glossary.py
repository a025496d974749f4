"""Explains each of the report's terms once, where it first appears."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from raycap.ablation.names import NOISE, Ablation

TERMS: dict[str, str] = yaml.safe_load(Path(__file__).with_name("terms.yaml").read_bytes())


class Glossary:
    def __init__(self) -> None:
        self._explained: set[str] = set()

    def __call__(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Those that are new. An ablation stands for its region and its fill."""
        terms = []
        for name in names:
            if (ablation := Ablation.split(name)).region and ablation != NOISE:
                terms += [f"{ablation.region}:", f":{ablation.fill}"]
            else:
                terms.append("text (group)" if name == "text" else name)
        new = [term for term in dict.fromkeys(terms) if term in TERMS.keys() - self._explained]
        self._explained.update(new)
        return [(term, TERMS[term]) for term in new]
