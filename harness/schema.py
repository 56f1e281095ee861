"""Reading JSON schemas. Whatever is not understood allows any value, so nothing right is lost."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

MAX_NODES = 5000  # References can multiply a schema. Past this size, the rest allows anything.
MAX_DEPTH = 24

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
# Schemas that were written by hand often use Python's names.
_PYTHON_NAMES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
}
# Each of these can allow a key that `properties` does not list.
_OPENING = (
    *("anyOf", "oneOf", "$ref", "$dynamicRef", "if", "patternProperties"),
    *("dependentSchemas", "dependencies", "unevaluatedProperties"),
)


def simplified(schema: Any) -> Json:
    """The schema with its local references written out, and each `allOf` merged."""
    nodes = 0

    def visit(node: Any, open_references: tuple[str, ...], depth: int) -> Json:
        nonlocal nodes
        nodes += 1
        if not isinstance(node, dict) or nodes > MAX_NODES or depth > MAX_DEPTH:
            return {}

        def child(inner: Any) -> Json:
            return visit(inner, open_references, depth + 1)

        result = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        if isinstance(node.get("properties"), dict):
            result["properties"] = {name: child(s) for name, s in node["properties"].items()}
        if isinstance(node.get("items"), dict):
            result["items"] = child(node["items"])
        for key in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(key), list):
                result[key] = [child(option) for option in node[key]]
        parts = result.pop("allOf") if isinstance(result.get("allOf"), list) else []
        reference = node.get("$ref")
        if reference not in open_references and (target := _target(reference, schema)) is not None:
            del result["$ref"]
            parts.append(visit(target, (*open_references, str(reference)), depth + 1))
        for part in parts:
            result = _merged(result, part)
        return result

    return visit(schema, (), 0)


def _target(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    for name in reference.split("/")[1:]:
        name = name.replace("~1", "/").replace("~0", "~")
        root = root.get(name) if isinstance(root, dict) else None
    return root


def _merged(first: Json, second: Json) -> Json:
    """It allows all that both allow. Where they disagree, the first one's rule stands."""
    merged = {**second, **first}
    ours, theirs = declared(first), declared(second)
    if ours or theirs:
        merged["properties"] = {
            name: _merged(ours.get(name, {}), theirs.get(name, {})) for name in {**ours, **theirs}
        }
    if needed := [*required(first), *required(second)]:
        merged["required"] = list(dict.fromkeys(needed))
    return merged


def declared(schema: Json) -> dict[str, Json]:
    """The schema of each key that an object lists."""
    listed = schema.get("properties")
    if not isinstance(listed, dict):
        return {}
    return {name: each if isinstance(each, dict) else {} for name, each in listed.items()}


def required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def alternatives(schema: Json) -> list[Json]:
    options = schema.get("anyOf") or schema.get("oneOf")
    if not isinstance(options, list):
        return []
    return [option if isinstance(option, dict) else {} for option in options]


def choices(schema: Json) -> list[Any] | None:
    """Every value that is allowed, where the schema lists them."""
    if "const" in schema:
        return [schema["const"]]
    listed = schema.get("enum")
    return listed if isinstance(listed, list) and listed else None


def types(schema: Json) -> list[str]:
    """The JSON types that are allowed. It is empty if any is."""
    written = schema.get("type")
    names = [str(name) for name in (written if isinstance(written, list) else [written])]
    names = [_PYTHON_NAMES.get(name, name) for name in names]
    if not all(name in _TYPES for name in names):
        return []
    return [*names, "null"] if schema.get("nullable") is True else names


def lists_every_key(schema: Json) -> bool:
    """Whether an object's `properties` are all that it is meant to have."""
    return (
        isinstance(schema.get("properties"), dict)
        and schema.get("additionalProperties", False) is False
        and not any(key in schema for key in _OPENING)
        and declared(schema).keys() >= set(required(schema))
    )


def value_problems(value: Any, schema: Json, name: str = "") -> Iterator[str]:
    """How a value breaks a simplified schema, in words for a model."""
    label, kinds, allowed = name or "the value", types(schema), choices(schema)
    if value is None and "null" in kinds:
        return
    if allowed is not None and value not in allowed:
        yield f"{label} must be one of {', '.join(map(str, allowed))}"
    elif kinds and not any(type(value) in _TYPES[kind] for kind in kinds):
        yield f"{label} must be of type {' or '.join(kinds)}"
    elif isinstance(value, dict):
        yield from _object_problems(value, schema, name)
    elif isinstance(value, list) and isinstance(schema.get("items"), dict):
        skipped = len(schema.get("prefixItems") or ())
        for number, item in enumerate(value[skipped:], skipped):
            yield from value_problems(item, schema["items"], f"{name}[{number}]")
    failures = [next(value_problems(value, each, name), None) for each in alternatives(schema)]
    if failures and all(failures):
        yield ", or ".join(dict.fromkeys(map(str, failures)))


def _object_problems(value: Json, schema: Json, name: str) -> Iterator[str]:
    prefix, known = f"{name}." if name else "", declared(schema)
    closed = schema.get("additionalProperties") is False and lists_every_key(schema)
    for key in required(schema):
        if key not in value:
            yield f"{prefix}{key} is missing"
    for key, item in value.items():
        if key in known:
            yield from value_problems(item, known[key], f"{prefix}{key}")
        elif closed:
            yield f"there is no parameter named {prefix}{key}"
