"""A study's captioning step: what the model says of each variant, as a row's columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raycap.ablation.names import Ablation
from raycap.ablation.regions import REGIONS
from raycap.captioners.interface import Caption, Captioner, Likelihoods, Request, View
from raycap.execution.work import WorkUnit
from raycap.metrics.targets import said_among, says
from raycap.schema import Row


def caption_units(captioner: Captioner, units: Sequence[WorkUnit]) -> None:
    likelihoods: Likelihoods | None = getattr(captioner, "likelihoods", None)
    requests = [_with_token_logprobs(unit.inputs[0], likelihoods) for unit in units]
    for unit, request, reply in zip(units, requests, captioner.caption(requests), strict=True):
        if failure := (original := reply.original).failure:
            unit.fail(f"caption failed ({failure.cause})", retry=failure.retry)
            continue
        for row in unit.rows:
            row |= original_columns(original)
        shown = [row for row in unit.rows if row["status"] == "ok"]
        for row, variant in zip(shown, reply.variants, strict=True):
            row |= _variant_columns(original, variant)
            row |= target_columns(row, row["variant"], unit.files[0].legible_words)
        if likelihoods:
            _add_lifts(shown, request, likelihoods)


def _with_token_logprobs(request: Request, likelihoods: Likelihoods | None) -> Request:
    """A stored original may have only their sum. Scoring its tokens makes no caption."""
    if not (likelihoods and (known := request.known) and known.tokens) or _is_by_token(known):
        return request
    logprobs = tuple(likelihoods.of_tokens(request.original, known.tokens))
    return replace(request, known=replace(known, original_logprobs=logprobs))


def _is_by_token(original: Caption) -> bool:
    return 0 < len(original.tokens) == len(original.original_logprobs or ())


def _variant_columns(original: Caption, variant: Caption) -> Row:
    if failure := variant.failure:
        reason = f"caption failed ({failure.cause})"
        return {"status": "error", "reason": reason, "retry": failure.retry}
    row: Row = {"ablated": variant.text, "truncated": original.truncated or variant.truncated}
    if (before := original.original_logprobs) and (after := variant.original_logprobs):
        row["logprob_drop"] = sum(before) - sum(after)
        if _is_by_token(original):
            row["token_shift"] = float(np.abs(np.subtract(before, after)).sum())
    return row


def target_columns(row: Row, ablation: Ablation | None, legible_words: Sequence[str]) -> Row:
    """The written word, or the words of the image's text that its original caption says."""
    if ablation and row["status"] == "ok":
        if ablation.writes:
            return {"target": row["target"], "mentioned": says(row["ablated"], row["target"])}
        is_text = REGIONS[ablation.region].follows_text
        if is_text and (read := said_among(row["original"], legible_words)):
            return {"target": " ".join(read), "mentioned": bool(said_among(row["ablated"], read))}
    return {"target": None, "mentioned": None}


def _add_lifts(rows: Sequence[Row], request: Request, likelihoods: Likelihoods) -> None:
    by_word: dict[str, list[tuple[Row, View]]] = defaultdict(list)
    for row, view in zip(rows, request.variants, strict=True):
        if row["variant"].writes and row["status"] == "ok":
            by_word[row["target"]].append((row, view))
    for word, written in by_word.items():
        before, *after = likelihoods.of_opening([request.original, *(v for _, v in written)], word)
        for (row, _), logprob in zip(written, after, strict=True):
            row["target_lift"] = logprob - before


def original_columns(original: Caption) -> Row:
    return {
        "original": original.text,
        "truncated": original.truncated,
        "original_tokens": list(original.tokens),
        "original_logprob": original.original_logprob,
        "original_token_logprobs": original.original_logprobs if _is_by_token(original) else None,
        "original_truncated": original.truncated,
    }


def original_of(row: Row) -> Caption:
    whole = None if row["original_logprob"] is None else (row["original_logprob"],)
    logprobs = tuple(row.get("original_token_logprobs") or ()) or whole
    tokens, truncated = tuple(row["original_tokens"]), row["original_truncated"]
    return Caption(row["original"], tokens, truncated, logprobs)
