"""A run judged by itself. These are counts of this very set, so they need no interval."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.spec import Gate
from raycap.words import words

# By name, the most that a working captioner has, and what the share is of.
LIMITS = {
    "empty": (0.1, "of the original captions are empty"),
    "empty_variants": (0.25, "of the variants' captions are empty"),
    "identical": (0.5, "of the images repeat one and the same caption"),
    "failed": (0.05, "of the rows failed, or have an error message for a caption"),
}
# Two images may well share a caption by chance.
MIN_IDENTICAL = 3
ERROR_MESSAGE = (
    r"(?i)^\W*(\w*(error|exception)\s*(\d+|[:(\]]|code\b|$)|traceback \(|internal server error)"
)

Check = dict[str, Any]


def tally_rows(shard: pa.Table) -> Counter[str]:
    """Additive counts, for `health_shares`."""
    failed = pc.equal(shard["status"], "error")
    for side in ("original", "ablated"):
        is_message = pc.match_substring_regex(shard[side], ERROR_MESSAGE).fill_null(False)
        failed = pc.or_(failed, is_message)
    # There is nothing to say of a wholly hidden image.
    shows_something = ~pc.starts_with(pc.field("ablation"), "all:")
    variants = shard.filter((pc.field("status") == "ok") & shows_something)["ablated"]
    said = pc.sum(pc.match_substring_regex(variants, r"[\pL\pN]"), min_count=0).as_py()
    counts = {"rows": len(shard), "failed": pc.sum(failed, min_count=0).as_py()}
    return Counter(counts | {"variants": len(variants), "empty_variants": len(variants) - said})


def wording_of(captions: Iterable[str]) -> pd.DataFrame:
    """For each: its `length` in words, its `repetition`, and a `digest` of its words."""
    kinds = [("length", np.int32), ("repetition", float), ("digest", np.int64)]
    return pd.DataFrame(np.fromiter(map(_wording, map(words, captions)), kinds))


def _wording(said: Sequence[str]) -> tuple[int, float, int]:
    repeated_bigrams = 1 - len(set(pairwise(said))) / (len(said) - 1) if len(said) > 1 else 0.0
    return len(said), repeated_bigrams, hash(tuple(said))


def health_shares(wording: pd.DataFrame, tally: Counter[str]) -> dict[str, float]:
    return {
        "empty": int((wording["length"] == 0).sum()) / max(1, len(wording)),
        "empty_variants": tally["empty_variants"] / max(1, tally["variants"]),
        "identical": identical_share(wording),
        "failed": tally["failed"] / max(1, tally["rows"]),
    }


def identical_share(wording: pd.DataFrame) -> float:
    """The images that repeat the commonest caption. Empty ones have a count of their own."""
    counts = np.unique(wording["digest"][wording["length"] > 0], return_counts=True)[1]
    most = int(counts.max(initial=0))
    return (most - 1) / len(wording) if most >= MIN_IDENTICAL else 0.0


def check_health(
    shares: Mapping[str, float], usual: Mapping[str, float], gates: Sequence[Gate] | None
) -> list[Check]:
    """Each limit counts from the `usual` share, and is no tighter than the user's own gate."""
    allowed = {gate.metric: gate.tolerance for gate in gates or ()}
    allowed["empty_variants"] = allowed.get("empty", 0)
    checks = []
    for name, (standard, meaning) in LIMITS.items():
        limit = usual.get(name, 0) + max(standard, allowed.get(name, 0))
        is_over = round(shares[name] - limit, 9) > 0
        reason = f"{shares[name]:.0%} {meaning}, over the limit of {limit:.0%}"
        found = {"name": name, "value": shares[name], "limit": limit, "tripped": is_over}
        checks.append(found | {"reason": reason if is_over else None})
    return checks
