"""Writes the table of architectures as JSON that is short enough to read and to review."""

import json
import textwrap
from collections import defaultdict

from family import Row

WIDTH = 100


def grouped(rows: list[tuple[str, Row]]) -> list[Row]:
    """One row for all the model types that have the same."""
    types = defaultdict(list)
    for model_type, row in rows:
        types[json.dumps(row)].append(model_type)
    return [{"model_types": names} | json.loads(row) for row, names in types.items()]


def text_of(value: object, indent: str = "", lead: int = 0) -> str:
    """A value on one line if it fits after `lead` characters, and else on several."""
    line = json.dumps(value)
    inner = indent + " "
    if len(indent) + lead + len(line) < WIDTH:
        return line
    if isinstance(value, dict):
        members = (f'{inner}"{k}": {text_of(v, inner, len(k) + 4)}' for k, v in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if not isinstance(value, list):
        return line
    if all(isinstance(item, str) for item in value):
        words = textwrap.wrap(line[1:-1], WIDTH - len(inner), break_on_hyphens=False)
        return "[\n" + "\n".join(inner + part for part in words) + f"\n{indent}]"
    return "[\n" + ",\n".join(inner + text_of(item, inner) for item in value) + f"\n{indent}]"
