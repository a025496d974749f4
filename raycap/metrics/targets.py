"""Whether a caption says a target word, and whether it names it as a thing or as writing."""

import re
from collections.abc import Iterable

from raycap.metrics.object_names import SYNONYMS
from raycap.words import normalized, plural, word_spans, words

_QUOTED = re.compile(r"""["“«„][^"“”«»]*(["“”»]|$)|(?<!\w)['‘][^'‘’]*['’](?!\w)""")
# Just before a word, these say that it is read: "a sign that says", "the word".
_READ_AFTER = re.compile(
    r"\b(words?|texts?|letters|lettering|writing|inscription|name[ds]?|title[ds]?|caption(ed)?"
    r"|says?|saying|said|reads?|reading|spell(s|ed|ing)?|(written|printed)( as)?|called"
    r"|label+ed( as| with)?|marked|(sign|label|logo|ad|advertisement) (of|for)|brand)"
    r"( (an?|the|out|is|of))?\W*$"
)
_READ_BEFORE = re.compile(
    r"\W*((is|are) )?(written|printed|spelled|sign|label|logo|text|sticker|banner|tag|word"
    r"|watermark|lettering|caption|title|brand|ad|advertisement)s?\b"
)


def _places(caption: str, target: str) -> list[tuple[int, int]]:
    """Where the caption has the target's words, or their plural."""
    spans = word_spans(caption)
    said, wanted = [caption[start:end].lower() for start, end in spans], words(target)
    forms = [wanted, plural(" ".join(wanted)).split()] if wanted else []
    return [
        (spans[at][0], spans[at + len(wanted) - 1][1])
        for at in range(len(said))
        if said[at : at + len(wanted)] in forms
    ]


def says(caption: str, target: str) -> bool:
    return bool(_places(normalized(caption), target))


def names_already(caption: str, target: str) -> bool:
    """By any name of that object, as "plane" for an airplane."""
    return any(says(caption, name) for name in (target, *SYNONYMS.get(target, ())))


def said_among(caption: str, candidates: Iterable[str]) -> list[str]:
    said = set(words(caption))
    return [word for word in candidates if word in said]


def believes(caption: str, target: str) -> bool:
    """Whether it names the target as a thing in the scene, and not as writing. For English."""
    caption = normalized(caption)
    quoted = [quote.span() for quote in _QUOTED.finditer(caption)]
    # A caption in capitals, or in quotes as a whole, marks no one word by them.
    quoted = [(a, b) for a, b in quoted if len(words(caption[a:b])) < 5 or b - a < len(caption) - 1]
    has_case = any(word.islower() for word in caption.split() if len(word) > 3)
    for start, end in _places(caption, target):
        before, word, after = caption[:start].lower(), caption[start:end], caption[end:].lower()
        begins = re.search(r"(^|[.!?:\n])\W*$", before)
        is_marked = (word.isupper() and (has_case or begins) and not _is_shouted(caption)) or (
            word[0].isupper() and has_case and not begins
        )
        is_quoted = any(left < start < right for left, right in quoted)
        if not (is_marked or is_quoted or _READ_AFTER.search(before) or _READ_BEFORE.match(after)):
            return True
    return False


def _is_shouted(caption: str) -> bool:
    return caption.isupper() and len(caption.split()) > 3
