"""The options of `priors`."""

from raycap.options import Command, Options, option, positional
from raycap.spec import ADDRESS, Names, OptionalLocation, Texts

SOURCES = "Caption files, folders of them, runs or stored priors."


class _Sources(Options):
    sources: Texts = positional(SOURCES, "CAPTIONS...", kw_only=False)
    column: str | None = option(None, "The table column that holds captions.", "NAME")


class _Counting(_Sources):
    min_count: int = option(1, "Drop rarer pairs.", ge=1)
    phrases: Names = option((), "Phrases to count, beside COCO's.", "P,Q")
    address: str | None = option(None, ADDRESS, "RAY")


class TypicalSpec(_Sources):
    top: int = option(10, "How many words to list.", ge=1)


class CountSpec(_Counting):
    out: OptionalLocation = positional("Store the counts here.", "DIR", default=None, kw_only=False)


class CompanionsSpec(_Counting, TypicalSpec):
    given: str | None = positional(
        "A word or phrase: list its companions.", "WORD", default=None, kw_only=False, flag=True
    )
    out: OptionalLocation = option(None, "Store the counts here.", "DIR")


class _Flags(CompanionsSpec):
    """Count words and word pairs in captions, and give P(word | given)."""

    typical: bool = option(False, "List each source's own words.", key=False)


COMMANDS = {"priors": Command(_Flags, "priors", None)}
