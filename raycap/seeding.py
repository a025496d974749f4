"""Digests and random choices that are the same on every machine and in every order."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """16 hex digits that stand for some JSON values and arrays."""
    return hashlib.sha256(_JSON.encode(parts).encode()).hexdigest()[:16]


def _array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


_JSON = json.JSONEncoder(sort_keys=True, check_circular=False, default=_array_digest)


def generator(seed: int, *purpose: Any) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed, *purpose), 16))
