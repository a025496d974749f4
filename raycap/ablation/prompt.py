"""`prompt:words`: the pixels stay, and the model is told what the text says."""

import regex

from raycap.schema import ImageRecord

MAX_WORDS = 40


def shown_words(image: ImageRecord) -> list[str]:
    """Without brackets or quotes, so that no sign can pass for a model's special token."""
    texts = (box.text for box in image.boxes if box.legible)
    return [word for text in texts for word in regex.findall(r"\w[\w'&.-]*", text)][:MAX_WORDS]


def with_words(template: str, prompt: str, image: ImageRecord) -> str:
    told = template.replace("{words}", " ".join(shown_words(image)))
    return told.replace("{prompt}", image.prompt or prompt)
