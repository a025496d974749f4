"""METEOR 1.5, from the official Java scorer that pycocoevalcap carries."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from raycap.errors import InputError, RaycapError, missing_extra
from raycap.metrics.ptb import tokenize

# The scorer writes and reads its numbers in Java's locale, and its text in Java's encoding.
FIXED_LOCALE = (
    "-Duser.language=en -Duser.country=US -Duser.language.format=en -Duser.country.format=US "
    "-Dfile.encoding=UTF-8"
)


def require_meteor() -> None:
    if not find_spec("pycocoevalcap"):
        raise missing_extra("METEOR", "meteor")
    if not shutil.which("java"):
        raise InputError("METEOR's scorer needs Java, and `java` is not on the PATH")


def meteor_scores(
    captions: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[float, list[float]]:
    """Of the corpus, and of each caption against its best reference."""
    require_meteor()
    from pycocoevalcap.meteor import meteor

    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    command = ["java", "-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    # Of all ways to set Java's options, the end of this variable wins.
    options = f"{os.environ.get('_JAVA_OPTIONS', '')} {FIXED_LOCALE}"
    with subprocess.Popen(
        command,
        env=os.environ | {"_JAVA_OPTIONS": options},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    ) as scorer:

        def ask(*parts: str, lines: int = 1) -> list[str]:
            assert scorer.stdout
            print(*parts, sep=" ||| ", file=scorer.stdin, flush=True)
            return [scorer.stdout.readline().strip() for _ in range(lines)]

        try:
            counts = [
                ask("SCORE", *map(_line, its), _line(caption))[0]
                for caption, its in zip(captions, references, strict=True)
            ]
            *each, whole = map(float, ask("EVAL", *counts, lines=len(counts) + 1))
        except (OSError, ValueError) as error:
            raise RaycapError("METEOR's Java scorer ended without an answer") from error
        finally:
            scorer.kill()
    return whole, each


def _line(text: str) -> str:
    return " ".join(tokenize(text))  # a bar is a token alone, so none can pass for `|||`
