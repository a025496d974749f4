"""The one definition of a word, for groups, Jaccard, priors and hallucination."""

import re
import unicodedata

_WORD = re.compile(r"[^\W_]+")

# English function words. Those that describe a scene ("next", "top", "stop", "two") are not here.
_STOP_WORDS = """
    a an the this that these those some any each every all both another other such no not nor
    i me my we us our you your he him his she her hers it its they them their
    itself himself herself themselves who whom whose which what where when while why how there here
    am is are was were be been being has have had having do does did
    will would shall should can could may might must
    and or but if so as than then because also very too just only
    about above across after against along among around at before behind below beneath beside
    between by down during for from in inside into near of off on onto out outside over
    through to toward towards under underneath up upon with within without
    s t
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def words(text: str) -> list[str]:
    """Lower-cased runs of letters and digits."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())
