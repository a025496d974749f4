"""The one definition of a word, for groups, Jaccard, priors, search and marked differences."""

import re
import unicodedata

import regex

# Part of the signature of every score that counts words.
VERSION = 2

LETTERS = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
"""Letters and digits, with the marks that belong to them: accents, and the vowels of Hindi."""
_WORD = regex.compile(LETTERS)
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")
_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_SOFT_HYPHEN = "\u00ad"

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
_IRREGULAR = {
    "person": "people", "child": "children", "mouse": "mice", "goose": "geese", "ox": "oxen",
    "knife": "knives", "human": "humans", "sheep": "sheep", "skis": "skis", "scissors": "scissors",
}  # fmt: skip


def normalized(text: str) -> str:
    """One spelling for texts that look the same."""
    return unicodedata.normalize("NFC", text.replace(_SOFT_HYPHEN, ""))


def words(text: str) -> list[str]:
    """In lower case."""
    if text.isascii():  # the same words, three times as fast
        return _ASCII_WORD.findall(text.lower())
    text = normalized(text).lower()
    return [text[start:end] for start, end in word_spans(text)]


def word_spans(text: str) -> list[tuple[int, int]]:
    spans = []
    for run in _WORD.finditer(text):
        start = run.start()
        for word in _segmented(run[0]):
            spans.append((start, start + len(word)))
            start += len(word)
    return spans


def spaced(text: str) -> str:
    """With spaces around the words of Chinese, Japanese, Thai and their like."""
    if not _UNSPACED.search(text):
        return text
    return _WORD.sub(lambda run: f" {' '.join(_segmented(run[0]))} ", text)


def _segmented(run: str) -> list[str]:
    """A script with no spaces is split by ICU's dictionaries."""
    if not _UNSPACED.search(run):
        return [run]
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(run, "und"))


def plural(name: str) -> str:
    *before, last = name.split()
    if last in _IRREGULAR:
        last = _IRREGULAR[last]
    elif last.endswith("man"):
        last = last[:-3] + "men"
    elif last.endswith("y") and last[-2:-1] not in "aeiou":
        last = last[:-1] + "ies"
    else:
        last += "es" if last.endswith(("s", "x", "ch", "sh")) else "s"
    return " ".join([*before, last])


def is_latin(text: str) -> bool:
    """Whether most of its letters are. A model of English reads next to nothing of other text."""
    return text.isascii() or 2 * len(_LATIN.findall(text)) >= len(_LETTER.findall(text))


def valid_text(text: str) -> str:
    """Half an emoji, as a cut-off answer can end with, becomes the replacement character."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
