"""A captioner behind an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import base64
import os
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
from raycap.captioners.text_only import OpaqueEngine, TextOnly, checked_settings, declared_revision
from raycap.datasets.images import encode_png
from raycap.errors import InputError, RaycapError
from raycap.redaction import redact
from raycap.retrying import TRANSIENT_STATUS, retrying_session
from raycap.schema import Pixels
from raycap.settings import CaptionSettings

# Not OPENAI_API_KEY: that would send one provider's key to any server that is named.
KEY_VARIABLE = "RAYCAP_API_KEY"
TIMEOUT_VARIABLE = "RAYCAP_API_TIMEOUT"
CONNECT_S, ANSWER_S = 5, 120
RETRIES, EMPTY_RETRIES = 6, 4


class Unanswered(Exception):
    """The server is there, but gave this image no caption."""


@dataclass(frozen=True)
class EndpointEngine(OpaqueEngine):
    is_remote = True

    @classmethod
    def resolve(cls, settings: CaptionSettings) -> EndpointEngine:
        settings = checked_settings(settings, "an endpoint")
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

    @property
    def tiles_per_packet(self) -> int:
        return max(48, 4 * self.settings.concurrency)

    def preprocessor(self) -> Preprocessor:
        return _Pngs()

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        return Batched(TextOnly(_Client(self.settings).captions), MAX_VIEWS)


class _Pngs(WholeImages):
    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        png = np.frombuffer(encode_png(pixels), np.uint8)
        return View({"png": Part.of(png)}, size_of(pixels), prompt)


class _Client:
    def __init__(self, settings: CaptionSettings) -> None:
        self._settings, self._limit_name = settings, "max_tokens"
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
        settings, png = self._settings, base64.b64encode(view.parts["png"].array.data).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
            {"type": "text", "text": view.prompt or settings.prompt},
        ]
        question = {
            "model": settings.served_model,
            "messages": [{"role": "user", "content": content}],
            "temperature": 0,
        }
        for attempt in range(EMPTY_RETRIES):
            try:
                limit = {self._limit_name: settings.max_tokens}
                choice = self._ask("POST", "chat/completions", question | limit)["choices"][0]
                if text := choice["message"]["content"].strip():
                    return Caption(text, (), choice.get("finish_reason") == "length", None)
            except Unanswered as refusal:
                if "max_completion_tokens" not in str(refusal) or "max_tokens" not in limit:
                    raise
                self._limit_name = "max_completion_tokens"  # as some hosted models insist
            except (KeyError, IndexError, TypeError, AttributeError):
                time.sleep(0.1 * 2**attempt)
        raise Unanswered(f"the endpoint gave {EMPTY_RETRIES} empty replies")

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
        if status in (401, 403):
            raise InputError(f"model {url}: it refuses the key in {KEY_VARIABLE} ({status})")
        if status == 404 and question:
            raise InputError(f"model {url}: it has no {self._settings.served_model!r} (404)")
        if status in TRANSIENT_STATUS and status != 500:  # a 500 is often one image's fault
            raise RaycapError(f"model {url}: it still answers {status} after {RETRIES} retries")
        if not answer.ok:
            text = redact(" ".join(answer.text.split()))
            raise Unanswered(f"the endpoint answered {status}: {text:.200}")
        try:
            return answer.json()
        except ValueError:
            return None
