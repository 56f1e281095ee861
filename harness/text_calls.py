"""Python-style calls in text: describing a tool, and reading calls back. Nothing is evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from papergraft.harness import schema as schemas
from papergraft.harness.messages import Call, Json, Tool

MAX_CALLS = 16
_OPENING = re.compile(r"^[ \t`]*([A-Za-z_][\w.-]*)\(", re.M)
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_PIECES = re.compile(rf"{_QUOTED}|[()]")
# Models copy a signature's colon. It counts before a value, and not before the name of a type.
_COLON = r""":(?=\s*(?:["'\[{\d-]|(?:[Tt]rue|[Ff]alse|null|None)\b))"""
_ARGUMENT_PIECES = re.compile(rf"{_QUOTED}|[{{}}]|\b(?P<name>\w+)\??\s*(?:=|{_COLON})")
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# What the rest of a signature already says, or what means nothing to a model.
_NOT_NOTED = {
    *("type", "enum", "const", "anyOf", "oneOf", "items", "properties", "required"),
    *("description", "title", "nullable", "additionalProperties"),
}


def signature(tool: Tool) -> str:
    """One line with a tool's parameters, their types and all that describes them."""
    schema = schemas.simplified(tool.parameters)
    for option in schemas.alternatives(schema):
        schema["properties"] = {**schemas.declared(option), **schemas.declared(schema)}
    described = " ".join(filter(None, [tool.description, *_notes(schema)]))
    return f"{tool.name}({_members(schema)})" + (f" - {described}" if described else "")


def _members(schema: Json) -> str:
    needed = schemas.required(schema)
    return ", ".join(
        f"{name}{'' if name in needed else '?'}: {_type_name(each)}"
        for name, each in schemas.declared(schema).items()
    )


def _type_name(schema: Json) -> str:
    if allowed := schemas.choices(schema):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in allowed)
    names = [_name_of(kind, schema) for kind in schemas.types(schema)]
    return " | ".join(names or map(_type_name, schemas.alternatives(schema))) or "any"


def _name_of(kind: str, schema: Json) -> str:
    if kind == "array":
        items = schema.get("items")
        return f"list[{_type_name(items)}]" if isinstance(items, dict) else "list"
    if kind == "object":
        return f"{{{_members(schema)}}}" if schemas.declared(schema) else "dict"
    return _TYPE_NAMES.get(kind, kind)


def _notes(schema: Json) -> Iterator[str]:
    """Each parameter's description and further rules, nested ones included."""
    for name, each in schemas.declared(schema).items():
        rules = {key: value for key, value in each.items() if key not in _NOT_NOTED}
        said = [each.get("description"), rules and json.dumps(rules, ensure_ascii=False)]
        if any(said):
            yield f"{name}: {' '.join(map(str, filter(None, said)))}"
        for inner in (each, each.get("items"), *schemas.alternatives(each)):
            yield from _notes(inner) if isinstance(inner, dict) else ()


def parse_calls(text: str, tools: Sequence[Tool]) -> tuple[Call, ...]:
    """The calls that start a line. Positional arguments take their names from the schema."""
    parameters = {tool.name: list(tool.properties) for tool in tools}
    calls: list[Call] = []
    position = 0
    while len(calls) < MAX_CALLS and (opening := _OPENING.search(text, position)):
        name, position = opening[1], _closing(text, opening.end())
        written = text[opening.end() : position]
        try:
            calls.append(Call(name, _arguments(written, parameters.get(name, []))))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            calls.append(Call(name, malformed=written))
            continue
        if position == len(text):
            # Without its bracket, the last value may have been cut short.
            calls[-1] = Call(name, malformed=written)
    return tuple(calls)


def _closing(text: str, start: int) -> int:
    depth = 1
    for piece in _PIECES.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(piece[0], 0)
        if depth == 0:
            return piece.start()
    return len(text)


def _arguments(written: str, names: list[str]) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        node = ast.parse(f"f({_as_python(written)})", mode="eval").body
    if not isinstance(node, ast.Call) or any(k.arg is None for k in node.keywords):
        raise ValueError("not a plain call")
    names = names + [f"arg{n + 1}" for n in range(len(names), len(node.args))]
    arguments = {name: _value(value) for name, value in zip(names, node.args, strict=False)}
    arguments |= {str(k.arg)[:-1]: _value(k.value) for k in node.keywords}
    json.dumps(arguments, allow_nan=False)
    return arguments


def _as_python(written: str) -> str:
    """Parameters such as `from` are keywords in Python, so every name gets a suffix."""
    depth = 0  # Inside braces, a colon is a dictionary's.

    def rewritten(piece: re.Match[str]) -> str:
        nonlocal depth
        depth += {"{": 1, "}": -1}.get(piece[0], 0)
        return f"{piece['name']}_=" if piece["name"] and not depth else piece[0]

    return _ARGUMENT_PIECES.sub(rewritten, written)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Name(word):
            return {"true": True, "false": False, "null": None}.get(word, word)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {str(_value(k)): _value(v) for k, v in zip(keys, values, strict=True) if k}
    raise ValueError("not a literal")
