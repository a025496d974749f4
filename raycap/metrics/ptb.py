"""Tokenizes as the COCO evaluation does: Penn Treebank rules, lower case, no punctuation."""

from functools import lru_cache

import regex

from raycap.words import normalized, spaced

_ABBREVIATIONS = """
    mr mrs ms dr prof sr jr st ste ave blvd rd mt ft inc co corp ltd bros vs etc dept univ
    sen rep gov gen col lt sgt capt rev pres jan feb mar apr jun jul aug sep sept oct nov dec
    mon tue tues wed thu thurs fri calif fla colo conn ala ariz ky sq est bldg
"""
_LETTER, _ALNUM = r"[\p{L}\p{M}\p{No}\p{Nl}]", r"[\p{L}\p{M}\p{N}]"
_CLITIC = r"'(?:s|m|d|re|ve|ll)(?![a-z])"
_STEM = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
# As in the Stanford lexer, the longest match wins. A rule's group `more` is context: it counts
# toward the length, but stays for the next token.
_RULES = [
    regex.compile(rule)
    for rule in (
        r"(?:can(?P<more>not)|(?:gon|wan)(?P<more2>na)|got(?P<more3>ta))(?![a-z])",
        r"[a-z]*[a-mo-z](?P<more>n't)",
        r"n't",
        rf"{_ALNUM}+(?P<more>{_CLITIC})",
        _CLITIC,
        r"'(?:n'|n$|em$|[2-9]0s|\d\d$|till?|cause)",
        r"[a-hj-xz]'[a-z]{2,}|[a-z]+[aeiouy]'[aeiou][a-z]*|y'(?=[a-z])|ol'|dunkin'",
        r"https?://\S*[^\s.!?,)\"]|[\w.]+@[\w.]*\w|[#@][a-z]\w*",
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"{_STEM}(?:[-_]{_STEM})*",
        r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:\\?/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        r"[a-z](?:\.[a-z])*\.",
        rf"(?:{'|'.join(_ABBREVIATIONS.split())})\.",
        rf"{_STEM}(?:-{_STEM})*\.(?P<more>[,;:])",
        r"[?!]+|\.{3,}|-+|\*+|_+|#+|''|``",
        r".",
    )
]
_CAPITALS = regex.compile(r"[A-Z]+(?:[+&][A-Z]+)+")  # AT&T is one token, at&t is three
_SPELLING = str.maketrans("’‘“”«»–—…", '\'`""""--.')
_INVISIBLE = regex.compile(r"\p{Cf}")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PUNCTUATION = regex.compile(r"""['`]{1,2}|["?!,:;]|\.+|-{1,4}""")


def tokenize(sentence: str) -> list[str]:
    if not sentence.isascii():
        sentence = spaced(_INVISIBLE.sub(" ", normalized(sentence)))
    return [token for chunk in sentence.split() for token in _tokenize_chunk(chunk)]


@lru_cache(maxsize=1 << 17)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    chunk = chunk.replace("&amp;", "&").replace("–", "—").replace("—", "--").translate(_SPELLING)
    lower, start, tokens = chunk.lower(), 0, []
    while start < len(lower):
        found = [rule.match(lower, start) for rule in _RULES] + [_CAPITALS.match(chunk, start)]
        longest = max(filter(None, found), key=lambda match: match.end())
        end = longest.start(longest.lastgroup) if longest.lastgroup else longest.end()
        if not _PUNCTUATION.fullmatch(token := lower[start:end]):
            tokens.append(_BRACKETS.get(token, token))
        start = end
    return tuple(tokens)
