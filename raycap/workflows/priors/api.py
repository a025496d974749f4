"""`raycap priors`: word and pair counts over any number of caption files."""

import logging
from functools import partial
from typing import Any

from raycap import storage
from raycap.datasets.caption_files import may_hold_captions
from raycap.datasets.files import split_member
from raycap.errors import InputError
from raycap.execution.cluster import is_embedded, ray_session
from raycap.metrics.object_names import CATEGORY_PHRASES
from raycap.metrics.priors import typical
from raycap.metrics.priors.counts import TOO_LONG, WordCounts
from raycap.metrics.priors.probabilities import Priors, as_term
from raycap.metrics.priors.store import (
    HEADER,
    PAIRS,
    WORDS,
    count_source,
    read_priors,
    write_priors,
)
from raycap.options import takes
from raycap.runs.folder import RECORD, RunFolder
from raycap.storage.outputs import is_our_json, refuse_foreign
from raycap.workflows.priors.options import CompanionsSpec, CountSpec, TypicalSpec

log = logging.getLogger(__name__)

# Less than this is counted before Ray could have started.
RAY_FROM_BYTES = 64 << 20


@takes(CountSpec)
def count_priors(spec: CountSpec) -> Priors:
    """Counts caption files, folders of them and runs, or opens stored priors."""
    folder, min_count, address = spec.out, spec.min_count, spec.address
    locations = list(dict.fromkeys(map(storage.absolute, spec.sources)))
    for location in locations:
        if stored := read_priors(location):
            if len(locations) > 1 or folder:
                raise InputError(f"{location}: stored priors can be asked, but not counted again")
            return stored.without_pairs_under(min_count)
    if folder:
        _refuse_other_priors(folder, locations)
    asked = map(as_term, spec.phrases)
    counted_phrases = sorted({*CATEGORY_PHRASES, *(term for term in asked if " " in term)})
    files = {name: size for location in locations for name, size in _files(location).items()}
    count = partial(count_source, phrases=counted_phrases, column=spec.column)
    if is_embedded(address) and sum(files.values()) < RAY_FROM_BYTES:
        counted = WordCounts.merged(map(count, files))
    else:
        with ray_session(address):
            from raycap.workflows.priors.graph import count_on_ray

            counted = count_on_ray(list(files), count)
    if counted.too_long:
        log.warning("%s: %d", TOO_LONG, counted.too_long)
    if not len(counted.terms):
        raise InputError(f"{locations[0] if locations else 'priors'}: no captions to count")
    if folder:
        with storage.claim(folder):
            write_priors(folder, counted, counted_phrases, locations, min_count)
    return Priors.of(counted, counted_phrases, min_count)


@takes(CompanionsSpec)
def companions(spec: CompanionsSpec) -> list[dict[str, Any]]:
    """The `top` likeliest words beside a word or phrase."""
    counting = {name: getattr(spec, name) for name in CountSpec.options()}
    counting["phrases"] = [*spec.phrases, spec.given or ""]
    return count_priors(**counting).companions(spec.given, spec.top)


def _files(location: str) -> dict[str, int]:
    """Sizes by location. A run stays whole, because its originals repeat across its shards."""
    if RunFolder(location).record():
        return {location: 0}
    if not (sizes := {entry.name: entry.size for entry in sorted(storage.files_under(location))}):
        return {location: storage.describe(split_member(location)[0]).size}
    # The folders of runs and of stored priors inside it are raycap's own work.
    split = (name.rpartition("/") for name in sizes)
    outputs = tuple(
        f"{inside}/" for inside, _, name in split if inside and name in (RECORD, HEADER)
    )
    names = [name for name in sizes if may_hold_captions(name) and not name.startswith(outputs)]
    if passed := [name for name in sizes.keys() - names if name != "_SUCCESS"]:
        log.info("%s: passed over %d files, such as %s", location, len(passed), min(passed))
    return {storage.join(location, name): sizes[name] for name in names}


def _refuse_other_priors(folder: str, sources: list[str]) -> None:
    refuse_foreign(folder, {HEADER: is_our_json})
    header = RunFolder(folder).read_json(HEADER)
    if header and header.get("sources") != sources:
        raise InputError(f"{folder} holds the priors of other captions; choose a new --out")
    names = {entry.name for entry in storage.files_under(folder)}
    if not header and names & {PAIRS, WORDS}:
        raise InputError(f"{folder} holds counts with no {HEADER}; choose a new --out")


@takes(TypicalSpec)
def typical_words(spec: TypicalSpec) -> dict[str, list[dict[str, Any]]]:
    """For each caption file or run, the words that most set it apart, by normalised PMI."""
    if len(set(spec.sources)) < 2:
        raise InputError("--typical sets files against each other, and needs two at least")
    counted = {s: count_source(storage.absolute(s), (), spec.column) for s in spec.sources}
    return typical.typical_words(counted, spec.top)
