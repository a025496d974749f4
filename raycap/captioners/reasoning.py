"""A reasoning model's answer, without the thoughts that it wrote first."""

import re

_TAGS = "think|thinking|thought|reasoning"
_OPENS = re.compile(rf"<(?:{_TAGS})>|◁think▷|\[think\]|<\|begin_of_thought\|>", re.IGNORECASE)
_CLOSES = re.compile(rf"</(?:{_TAGS})>|◁/think▷|\[/think\]|<\|end_of_thought\|>", re.IGNORECASE)
_WRAPPING = re.compile(r"</?answer>|<\|(?:begin|end)_of_(?:box|solution)\|>")
NO_ANSWER = "the model's reasoning left no answer; raise --max-tokens"


class StillThinking(Exception):
    pass


def holds_reasoning(reply: str) -> bool:
    return bool(_OPENS.match(reply.lstrip()) or _CLOSES.search(reply) or _WRAPPING.search(reply))


def answer_of(reply: str) -> str:
    """Some chat templates open the thought themselves, so that a reply only closes it."""
    *thoughts, answer = _CLOSES.split(reply)
    answer = _WRAPPING.sub("", answer).strip()
    if _OPENS.match(answer) or (thoughts and not answer):
        raise StillThinking(NO_ANSWER)
    return answer
