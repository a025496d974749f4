"""A job spec's YAML. Every value is read as text, and the option that takes it gives its type."""

import re
from functools import cache
from typing import Any, ClassVar

import yaml

from raycap import storage
from raycap.errors import InputError
from raycap.redaction import redact
from raycap.words import valid_text

# A list of all of LVIS's categories is 20 KB and 1,200 values.
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 256 << 10, 50_000, 20
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


def read_spec_file(path: str) -> dict[str, Any]:
    if len(data := storage.read(path)) > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES >> 10} KB for a job spec")
    try:
        document = yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may be a secret
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
        where = " or ".join(dict.fromkeys(str(mark.line + 1) for mark in marks))
        problem = redact(str(error.problem), paths=True)
        raise InputError(f"{path}, line {where}: not valid YAML ({problem:.200})") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):
        raise InputError(
            f"{path}: not valid YAML (it is no text, or a !!tag does not fit)"
        ) from None
    except RecursionError:
        raise InputError(f"{path}: an alias stands for a value that holds it") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: a job spec holds `key: value` lines")
    return {_key(key): value for key, value in document.items() if value is not None}


def _key(spelt: Any) -> str:
    return str(spelt).lower().replace("-", "_")


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    # YAML's own guesses would make 8 of `010`, 1.1 of `1.10` and False of `no`.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth == MAX_DEPTH:
            raise _refusal(f"nested over {MAX_DEPTH} deep", self.peek_event().start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_scalar_node(self, anchor: Any) -> Any:
        node = super().compose_scalar_node(anchor)
        # An indented `webhook:URL` would otherwise become part of the value above, and be stored.
        if re.search(r"\bwebhook\W*https?://", node.value, re.IGNORECASE):
            raise _refusal("write `webhook: URL` unindented, with that space", node.end_mark)
        node.value = valid_text(node.value)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if _key(key.value) in seen:
                    raise _refusal(f"{key.value!r} is given twice", key.start_mark)
                seen.add(_key(key.value))
        return node

    def construct_document(self, node: Any) -> Any:
        @cache
        def size(part: Any) -> int:
            """With its aliases written out."""
            if isinstance(part, tuple):
                return sum(map(size, part))
            return 1 if isinstance(part, yaml.ScalarNode) else 1 + sum(map(size, part.value))

        if size(node) > MAX_VALUES:
            raise _refusal(f"it stands for over {MAX_VALUES:,} values", node.start_mark)
        return super().construct_document(node)
