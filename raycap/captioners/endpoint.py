"""A captioner behind an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import base64
import logging
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import requests

from raycap.captioners.batching import MAX_VIEWS, Batched
from raycap.captioners.interface import (
    Caption,
    Captioner,
    Part,
    Preprocessor,
    View,
    WholeImages,
    size_of,
)
from raycap.captioners.reasoning import NO_ANSWER
from raycap.captioners.text_only import OpaqueEngine, TextOnly, checked_settings, declared_revision
from raycap.datasets.images import encode_png
from raycap.errors import InputError, RaycapError
from raycap.redaction import redact
from raycap.retrying import TRANSIENT_STATUS, retrying_session
from raycap.schema import Pixels
from raycap.settings import CaptionSettings
from raycap.words import valid_text

log = logging.getLogger(__name__)

# Not OPENAI_API_KEY: that would send one provider's key to any server that is named.
KEY_VARIABLE = "RAYCAP_API_KEY"
TIMEOUT_VARIABLE = "RAYCAP_API_TIMEOUT"
# A server on CPUs takes minutes over a full set of requests, and drops the work of one that ends.
CONNECT_S, ANSWER_S = 5, 600
RETRIES, EMPTY_RETRIES = 6, 4
OWN_FIELDS = ("model", "messages", "stream", "n")
FILTERED = "the endpoint's content filter withheld the caption"


class Unanswered(Exception):
    """The server is there, but gave this request an error."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"the endpoint answered {status}: {redact(' '.join(text.split())):.200}")
        self.status, self.text = status, text


@dataclass(frozen=True)
class EndpointEngine(OpaqueEngine):
    is_remote = True

    @classmethod
    def resolve(cls, settings: CaptionSettings) -> EndpointEngine:
        settings = checked_settings(settings, "an endpoint")
        for field in set(settings.request or ()).intersection(OWN_FIELDS):
            raise InputError(f"request: `{field}` is raycap's to set")
        parts = urlsplit(settings.model)
        if "@" in parts.netloc or parts.query:
            raise InputError(f"--model: a URL is stored with the run; put a key in {KEY_VARIABLE}")
        url = settings.model.rstrip("/").removesuffix("/chat/completions")
        url += "" if parts.path.strip("/") else "/v1"
        settings = replace(settings, model=url)
        if not settings.served_model:
            settings = replace(settings, served_model=_Client(settings).only_model())
        # A server may move, if its declared version says what it holds.
        name = (
            settings.served_model if settings.model_version else f"{settings.served_model} at {url}"
        )
        return cls(settings, declared_revision(name, settings.model_version))

    def preprocessor(self) -> Preprocessor:
        return _Pngs()

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        """`threads` is this client's share of the job's concurrent requests."""
        settings = replace(self.settings, concurrency=threads or self.settings.concurrency)
        return Batched(TextOnly(_Client(settings).captions), MAX_VIEWS)


class _Pngs(WholeImages):
    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        png = np.frombuffer(encode_png(pixels), np.uint8)
        return View({"png": Part.of(png)}, size_of(pixels), prompt)


class _Client:
    def __init__(self, settings: CaptionSettings) -> None:
        self._settings, self._theirs = settings, dict(settings.request or {})
        self._ours = {"temperature": 0, "max_tokens": settings.max_tokens}
        if "max_completion_tokens" in self._theirs:
            del self._ours["max_tokens"]
        self._is_let_in = False
        self._session = retrying_session(RETRIES, settings.concurrency)
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            self._session.headers["Authorization"] = f"Bearer {key}"
        self._timeout = CONNECT_S, float(os.environ.get(TIMEOUT_VARIABLE, ANSWER_S))

    def only_model(self) -> str:
        try:
            names = [str(model["id"]) for model in self._ask("GET", "models")["data"]]
        except (Unanswered, KeyError, TypeError):
            names = []
        if len(names) != 1:
            known = f": one of {', '.join(names):.300}" if names else ""
            raise InputError(f"model {self._settings.model}: give --served-model{known}")
        return names[0]

    def captions(self, views: Sequence[View]) -> list[Caption]:
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            return list(pool.map(self._caption, views))
        finally:
            pool.shutdown(cancel_futures=True)

    def _caption(self, view: View) -> Caption:
        for attempt in range(EMPTY_RETRIES):
            try:
                if caption := _read(self._complete(view)):
                    return caption
            except Unanswered as error:
                if error.status == 403 and not self._is_let_in:
                    self._check_key()
                if error.status == 400 and re.search("content_(filter|policy)", error.text):
                    return Caption.failed(FILTERED, retry=False)
                return Caption.failed(str(error), retry=True)
            time.sleep(0.1 * 2**attempt)
        return Caption.failed(f"the endpoint gave {EMPTY_RETRIES} empty replies", retry=True)

    def _check_key(self) -> None:
        """A 403 is the image's, unless a blank image gets one too."""
        try:
            self._complete(_Pngs().view(np.full((64, 64, 3), 128, np.uint8)))
        except Unanswered as error:
            if error.status == 403:
                raise self._wrong_key(403) from None

    def _wrong_key(self, status: int) -> InputError:
        url = self._settings.model
        return InputError(f"model {url}: it refuses the key in {KEY_VARIABLE} ({status})")

    def _complete(self, view: View) -> Any:
        settings, png = self._settings, base64.b64encode(view.parts["png"].array.data).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
            {"type": "text", "text": view.prompt or settings.prompt},
        ]
        question = {
            "model": settings.served_model,
            "messages": [{"role": "user", "content": content}],
        }
        while True:
            ours = {name: value for name, value in self._ours.items() if name not in self._theirs}
            fields = {k: value for k, value in (ours | self._theirs).items() if value is not None}
            try:
                reply = self._ask("POST", "chat/completions", question | fields)
                self._is_let_in = True
                return reply
            except Unanswered as error:
                self._ours = _without_rejected(ours, error)

    def _ask(self, method: str, path: str, question: Any = None) -> Any:
        url = self._settings.model
        try:
            answer = self._session.request(
                method, f"{url}/{path}", json=question, timeout=self._timeout
            )
        except requests.exceptions.ChunkedEncodingError:
            return None
        except requests.RequestException as error:  # its text may hold a header
            raise RaycapError(f"model {url}: it does not answer ({type(error).__name__})") from None
        status = answer.status_code
        if status == 401 or (status == 403 and not question):
            raise self._wrong_key(status)
        if status == 404 and question:
            raise InputError(f"model {url}: it has no {self._settings.served_model!r} (404)")
        if status in TRANSIENT_STATUS and status != 500:  # a 500 is often one image's fault
            raise RaycapError(f"model {url}: it still answers {status} after {RETRIES} retries")
        if not answer.ok:
            raise Unanswered(status, answer.text)
        try:
            return answer.json()
        except ValueError:
            return None


def _without_rejected(fields: dict[str, Any], error: Unanswered) -> dict[str, Any]:
    """As hosted reasoning models want them. Raises the error if it is about something else."""
    fields = dict(fields)
    if error.status not in (400, 422):
        raise error
    if "max_tokens" in fields and "max_completion_tokens" in error.text:
        fields["max_completion_tokens"] = fields.pop("max_tokens")
    elif "temperature" in fields and re.search(r"temperature\b(?!.?\s*:\s*0)", error.text):
        log.warning("The endpoint rejects temperature 0, so it samples; see the noise control")
        del fields["temperature"]
    else:
        raise error
    return fields


def _read(reply: Any) -> Caption | None:
    """None for a reply that is empty or malformed for no stated reason."""
    try:
        choice = reply["choices"][0]
        message, ending = choice.get("message") or {}, choice.get("finish_reason")
        text, refusal = message.get("content") or "", message.get("refusal")
        if isinstance(parts := text, list):
            text = "".join(part["text"] for part in parts if part.get("type") == "text")
            refusal = refusal or "".join(part.get("refusal") or "" for part in parts)
        text = text.strip()
    except (KeyError, IndexError, TypeError, AttributeError):
        return None
    if refusal:
        return Caption.failed(f"the model refused: {valid_text(str(refusal)):.200}", retry=False)
    if ending == "content_filter":
        return Caption.failed(FILTERED, retry=False)
    if text:
        return Caption(text, (), ending == "length", None)
    return Caption.failed(NO_ANSWER, retry=True) if ending == "length" else None
