"""Pages: each is one file that asks for nothing from the network."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from typing import Any

import jinja2

from raycap.report import tables, wording


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raycap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "percent": wording.percent,
        "grouped": "{:,}".format,
    }
    environment.globals |= {
        "shown_rows": tables.SHOWN_ROWS,
        "exported_rows": tables.EXPORTED_ROWS,
        "data_uri": tables.data_uri,
        "cell_parts": tables.cell_parts,
        "caveats": wording.caveats,
        "with_interval": wording.with_interval,
        "effect_with_interval": wording.effect_with_interval,
    }
    return environment


def render(template: str, *, script: str | None = None, **contents: Any) -> bytes:
    """`script` names the one script that the page may run."""
    code = _environment().get_template(script).render() if script else ""
    code_hash = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = _environment().get_template(template)
    return page.render(script=code, script_hash=code_hash, **contents).encode()
