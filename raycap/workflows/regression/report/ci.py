"""summary.md, for a pull request or a CI job's summary, and junit.xml, with a case a check."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from raycap.report.tables import Table
from raycap.report.wording import figure
from raycap.schema import PASSED, TRIPPED
from raycap.workflows.regression.report.verdict_table import Section, shown_columns

MARKDOWN, JUNIT = "summary.md", "junit.xml"
MARK = b"<!-- written by raycap -->"
IS_OURS = dict.fromkeys((MARKDOWN, JUNIT), lambda stored: MARK in stored[:200])
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])")
# A hosting service makes a link or a mention of these, even when they are escaped.
_AUTOLINK = re.compile(r"(?<!\w)@(?=\w)|:(?=//)|(?<=www)\.|#(?=\d)")


def markdown(
    title: str, notes: Sequence[str], sections: Sequence[Section], values: Mapping[str, float]
) -> bytes:
    blocks = [MARK.decode(), f"## raycap: {_as_text(title)}"]
    if notes:
        blocks.append("\n".join(f"- {_as_text(note)}" for note in notes))
    for section in sections:
        if section.title:
            blocks.append(f"### {_as_text(section.title)}")
        blocks += [_table(*shown_columns(section.rows)), _as_text(section.footer)]
    if values:
        rows = [[name, figure(value)] for name, value in values.items()]
        blocks += ["### Values", _table(["metric", "value"], rows)]
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def markdown_tables(notes: Sequence[str], tables: Sequence[Table]) -> bytes:
    blocks = [MARK.decode(), *(_table(t.headings, t.texts) for t in tables if t.rows)]
    return ("\n\n".join([*blocks, *map(_as_text, notes)]) + "\n").encode()


def junit(
    name: str, sections: Sequence[Section], error: str | None = None, is_accepted: bool = False
) -> bytes:
    """A gate that is undecided, does not apply or was accepted is skipped."""
    root = ElementTree.Element("testsuites", name=_printable(name))
    for section in sections:
        suite = ElementTree.SubElement(root, "testsuite", name=_printable(section.title or name))
        for row in section.rows:
            case = _case(suite, row.name)
            if row.state != PASSED:
                kind = "failure" if row.state == TRIPPED and not is_accepted else "skipped"
                ElementTree.SubElement(case, kind, message=_printable(f"{row.state}: {row.note}"))
            ElementTree.SubElement(case, "system-out").text = _printable(" | ".join(row))
    if error:
        suite = ElementTree.SubElement(root, "testsuite", name="Run")
        ElementTree.SubElement(_case(suite, "run"), "error", message=_printable(error))
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for group in (root, *root):
        for count, tag in tags.items():
            group.set(count, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "unicode").encode()
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + MARK + b"\n" + body + b"\n"


def _case(suite: ElementTree.Element, name: str) -> ElementTree.Element:
    where = f"raycap.{suite.get('name')}"
    return ElementTree.SubElement(suite, "testcase", name=_printable(name), classname=where)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [list(map(_as_text, headings)), ["---"] * len(headings)]
    lines += [[f"**{c}**" if c == TRIPPED else _as_text(c) for c in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _as_text(text: str) -> str:
    unlinked = _AUTOLINK.sub("\\g<0>\u200b", _printable(text))
    return _MARKUP.sub(r"\\\g<0>", unlinked)
