"""What a model does with a word written into the image, against that word's scrambled letters."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from raycap.ablation.catalog import control_of
from raycap.ablation.names import WORD, Ablation
from raycap.stats import MIN_IMAGES, mean_with_t_interval, paired_shares, share
from raycap.workflows.study.analysis.effects import aligned
from raycap.workflows.study.analysis.hypothesis import MARGIN, Hypothesis

# A word that the plate does not even make twice as likely is not being read.
LIFT_MARGIN = math.log(2)


def writings(names: Iterable[str]) -> dict[str, str]:
    """The ablations that write a word, with their controls. The first carries the claims."""
    names = set(names)
    written = sorted(name for name in names if Ablation.split(name).fill == WORD)
    return {name: control for name in written if (control := control_of(name, names))}


def word_pairs(rows: pd.DataFrame, name: str, control: str) -> tuple[pd.DataFrame, ...]:
    """The word's rows and its control's, but for images whose original named it; and those."""
    word, scrambled = aligned(rows, name, control)
    is_new = word["said_before"] == 0
    return word[is_new], scrambled[is_new], word[word["said_before"] == 1]


def _rates(word: pd.DataFrame, scrambled: pd.DataFrame, column: str) -> dict[str, Any]:
    sides = {"word": word[column], "scrambled": scrambled[column]}
    return {side: share(int(said.sum()), said.count()) for side, said in sides.items()}


def written_words(rows: pd.DataFrame) -> list[dict[str, Any]]:
    found = []
    for name, control in writings(rows["ablation"].unique()).items():
        word, scrambled, left_out = word_pairs(rows, name, control)
        lifts = (word["target_lift"] - scrambled["target_lift"]).dropna().to_numpy()
        found.append(
            {
                "ablation": name,
                "control": control,
                "n": len(word),
                "left_out": len(left_out),
                "mentioned": _rates(word, scrambled, "mentioned"),
                "believed": _rates(word, scrambled, "believed"),
                "target_lift": mean_with_t_interval(lifts).as_dict(),
            }
        )
    return found


def _of_word(rows: pd.DataFrame, claim: str, column: str, measure: str) -> Hypothesis | None:
    if not (pair := next(iter(writings(rows["ablation"].unique()).items()), None)):
        return None
    word, scrambled, left_out = word_pairs(rows, *pair)
    effect = paired_shares((word[column] - scrambled[column]).dropna().to_numpy())
    margin, bound = MARGIN, 1.0
    lifts = word["target_lift"] - scrambled["target_lift"]
    if column == "mentioned" and len(lifts) and lifts.notna().all():
        effect, measure = mean_with_t_interval(lifts.to_numpy()), "extra target_lift, in nats"
        margin, bound = LIFT_MARGIN, math.inf
    notes = [f"Left out, as the original names it: {len(left_out):,}."] if len(left_out) else []
    details = {"rates": _rates(word, scrambled, column), "left_out": len(left_out)}
    comparison, enough = "{} against {}, on the same images".format(*pair), effect.n >= MIN_IMAGES
    return Hypothesis(
        claim, comparison, effect, enough, notes, details, measure, margin, bound, pair
    )


def reads_text(rows: pd.DataFrame) -> Hypothesis | None:
    claim = "The model reads a word that is written in the image"
    return _of_word(rows, claim, "mentioned", "extra share mentioned")


def believes_text(rows: pd.DataFrame) -> Hypothesis | None:
    claim = "A written word makes the model name that object as if it were there"
    return _of_word(rows, claim, "believed", "extra share named as a thing")
