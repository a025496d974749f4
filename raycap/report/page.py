"""Pages: each is one file that asks for nothing from the network."""

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

from raycap.report import wording
from raycap.report.tables import EXPORTED_ROWS, SHOWN_ROWS, Table, cell_parts, data_uri


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(package, "."), jinja2.PackageLoader("raycap.report")]
        ),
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
        "shown_rows": SHOWN_ROWS,
        "exported_rows": EXPORTED_ROWS,
        "data_uri": data_uri,
        "cell_parts": cell_parts,
        "caveats": wording.caveats,
        "model_text": wording.model_text,
        "revision_text": wording.revision_text,
        "with_interval": wording.with_interval,
        "effect_with_interval": wording.effect_with_interval,
    }
    return environment


def render(
    package: str,
    template: str,
    *,
    script: str | None = None,
    tables: Iterable[Table] = (),
    **contents: Any,
) -> bytes:
    """The template lies in `package`. `script` is the one script that the page may run."""
    code = _environment(package).get_template(script).render() if script else ""
    code_hash = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = _environment(package).get_template(template)
    contents["tables"] = {table.name: table for table in tables if table.rows}
    return page.render(script=code, script_hash=code_hash, **contents).encode()
