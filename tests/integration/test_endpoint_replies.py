"""Replies in each form that the chat completions API documents, and what each one costs."""

import base64
import json
from contextlib import contextmanager

import pytest

import raycap
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.datasets.images import decode_image
from raycap.settings import CaptionSettings
from tests.support.endpoint_server import Quiet, serving
from tests.support.helpers import photo


def said(content, ending="stop", **message):
    return 200, {"choices": [{"message": {"content": content, **message}, "finish_reason": ending}]}


def error(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


@contextmanager
def answering(reply, **settings):
    """Yields a function that captions photos by their seeds, and the requests that were made."""
    asked = []

    class Handler(Quiet):
        def do_POST(self):
            asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, body = reply(asked[-1])
            self.answer(status, json.dumps(body).encode())

    with serving(Handler) as server:
        engine = resolve_engine(CaptionSettings(server.url, served_model="m", **settings))
        captioner, preprocessor = engine.captioner(threads=1), engine.preprocessor()

        def caption(*seeds):
            requests = [Request(preprocessor.prepare(photo(seed))[0]) for seed in seeds]
            return [reply.original for reply in captioner.caption(requests)]

        yield caption, asked


def test_content_may_be_a_list_of_parts():
    parts = [{"type": "thinking", "thinking": "Hm."}]
    parts += [{"type": "text", "text": text} for text in ("A red ", "bus.")]
    with answering(lambda _: said(parts)) as (caption, asked):
        assert caption(0)[0].text == "A red bus." and len(asked) == 1


@pytest.mark.parametrize(
    ("reply", "cause", "retry"),
    [
        (said(None, refusal="I cannot."), "refused: I cannot.", False),
        (said([{"type": "refusal", "refusal": "No."}]), "refused: No.", False),
        (said("A man", "content_filter"), "content filter", False),
        (error(400, "Filtered.", code="content_filter"), "content filter", False),
        (said("", "length", reasoning_content="Let me see"), "--max-tokens", True),
        (said("<think>Let me see", "length"), "--max-tokens", True),
    ],
)
def test_a_reply_with_no_caption_costs_one_request_and_names_its_cause(reply, cause, retry):
    with answering(lambda _: reply) as (caption, asked):
        (failure,) = [found.failure for found in caption(0)]
    assert cause in failure.cause and failure.retry == retry and len(asked) == 1


def test_fields_that_a_model_rejects_are_dropped_once_for_all_images():
    def reply(question):
        if "max_tokens" in question:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        if "temperature" in question:
            return error(400, "'temperature' does not support 0.", param="temperature")
        return said(f"{question['max_completion_tokens']} tokens")

    with answering(reply) as (caption, asked):
        assert [found.text for found in caption(0, 1, 2)] == ["40 tokens"] * 3
    assert len(asked) == 2 + 3


def test_a_403_is_one_images_unless_every_image_gets_it():
    def reply(question):
        png = question["messages"][0]["content"][0]["image_url"]["url"].partition("base64,")[2]
        is_barred = decode_image(base64.b64decode(png)).tobytes() == photo(0).tobytes()
        return error(403, "Flagged.") if is_barred else said("A cat.")

    with answering(reply) as (caption, _):
        barred, allowed = caption(0, 1)
    assert "403" in barred.failure.cause and allowed.text == "A cat."
    refusing = answering(lambda _: error(403, "No access."))
    with refusing as (caption, _), pytest.raises(raycap.InputError, match="refuses the key"):
        caption(0, 1)


def test_a_spec_adds_request_fields_and_they_are_part_of_the_model():
    fields = {"reasoning_effort": "low", "temperature": None}
    with answering(lambda _: said("A cat."), request=fields) as (caption, asked):
        caption(0)
    assert asked[0]["reasoning_effort"] == "low" and "temperature" not in asked[0]

    def identity(request):
        settings = CaptionSettings("http://127.0.0.1:1", served_model="m", request=request)
        return resolve_engine(settings).identity

    assert identity(fields) != identity(None) and "request" not in identity(None)
    with pytest.raises(raycap.InputError, match="`messages` is raycap's"):
        identity({"messages": []})
