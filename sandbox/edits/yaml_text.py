"""The strings of a YAML text, and where they are written.

Only the parser's events are read. So no alias is ever expanded, however many are nested.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 50
_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_RESOLVER = yaml.resolver.Resolver()


class Value(NamedTuple):
    text: str
    paths: list[tuple[str, ...]]  # The keys that lead to it, and to each of its aliases.
    start: int
    end: int
    key_column: int


@dataclass
class _Collection:
    is_mapping: bool
    path: tuple[str, ...]
    key_column: int
    key: str | None = None  # Of the value that comes next.


def read(text: str) -> tuple[list[Value], Any]:
    """Its string values, and all the rest, with its comments. Raises ValueError."""
    values: list[Value] = []
    anchored: dict[str, Value] = {}
    shape, inside = [], [_Collection(False, (), 0)]
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            shape.append(type(event).__name__)
            if isinstance(event, yaml.CollectionEndEvent):
                inside.pop()
            if not isinstance(event, yaml.NodeEvent):
                continue
            parent = inside[-1]
            is_key = parent.is_mapping and parent.key is None
            path = parent.path if parent.key is None else (*parent.path, parent.key)
            parent.key = getattr(event, "value", "") if is_key else None
            if is_key:
                parent.key_column = event.start_mark.column
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                inside.append(_Collection(is_mapping, path, parent.key_column))
                if len(inside) > MAX_DEPTH:
                    raise ValueError(f"it is nested over {MAX_DEPTH} deep")
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor in anchored:
                    anchored[event.anchor].paths.append(path)
            elif not is_key and _is_string(event):
                start, end = event.start_mark.index, event.end_mark.index
                start += len(next(_ANCHOR_AND_TAG.finditer(text, start, end))[0])
                values.append(Value(event.value, [path], start, end, parent.key_column))
                anchored[event.anchor] = values[-1]
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    starts, ends = [each.start for each in values], [each.end for each in values]
    between = [text[a:b].split() for a, b in zip([0, *ends], [*starts, len(text)], strict=True)]
    return values, (shape, between)


def _is_string(event: Any) -> bool:
    tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)
    return bool(tag == _RESOLVER.DEFAULT_SCALAR_TAG)


def as_meant(text: str, edited: str) -> str:
    """The edited text, with its one changed value quoted or indented if it needs that."""
    try:
        values, rest = read(text)
    except ValueError:
        return edited

    def keeps_the_rest(version: str) -> bool:
        with suppress(ValueError):
            return bool(read(version)[1] == rest)
        return False

    if keeps_the_rest(edited):
        return edited
    for value in values:
        head, tail = text[: value.start], text[value.end :]
        if edited.startswith(head) and edited[len(head) :].endswith(tail):
            written = edited[len(head) : len(edited) - len(tail)]
            # A key in line with the others was meant as one.
            if not re.search(rf"\n {{0,{value.key_column}}}[\w-]+:\s", written):
                mended = head + _escaped(text[value.start : value.end], written) + tail
                return mended if keeps_the_rest(mended) else edited
    return edited


def _escaped(original: str, written: str) -> str:
    """In the style of the original, unless that is plain."""
    if original[0] in "|>":
        indent = next(iter(re.findall(r"\n( +)\S", original)), "  ")
        return re.sub(rf"\n(?!{indent}) *(?=\S)", f"\n{indent}", written)
    if original[0] == "'" and written[:1] == written[-1:] == "'":
        return "'" + re.sub("''?", "''", written[1:-1]) + "'"
    if original[0] == '"' and written[:1] == written[-1:] == '"':
        return '"' + re.sub(r'(\\.)|"', lambda found: found[1] or r"\"", written[1:-1]) + '"'
    folded = re.sub(
        r"\s*\n\s*", lambda gap: "\n" * (gap[0].count("\n") - 1) or " ", written.strip()
    )
    return json.dumps(folded, ensure_ascii=False)
