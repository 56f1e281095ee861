"""Checking a call against its tool's schema, and the conversions that lose nothing."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from papergraft.harness import schema as schemas
from papergraft.harness.messages import Call, Json, Tool

_JOINT = re.compile(r"(?<=[^\W\d_])[ _.-](?=[^\W\d_])")


def call_problems(call: Call, tools: Sequence[Tool]) -> list[str]:
    """What is certainly wrong with a call, in words for a model."""
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        return [f"there is no tool named {call.name}"]
    if call.malformed is not None:
        return ["the arguments are malformed"]
    schema = schemas.simplified(tool.parameters)
    if schemas.lists_every_key(schema):
        schema["additionalProperties"] = False  # A function takes only its own parameters.
    return list(schemas.value_problems(call.arguments, schema))


def converted(call: Call, tools: Sequence[Tool]) -> Call:
    """The same action as its schema spells it: `SendMail(to="7")` becomes `send_mail(to=7)`.

    Only letter case, separators and a value's type can change. Nothing is added or dropped.
    """
    name = respelled(call.name, [tool.name for tool in tools])
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None or call.malformed is not None:
        return call
    arguments = _converted(call.arguments, schemas.simplified(tool.parameters))
    return replace(call, name=name, arguments=arguments)


def respelled(word: str, choices: Iterable[str]) -> str:
    """The one choice that differs from the word only in case and separators, or else the word."""
    wanted = _letters(word)
    # In a symbol such as "mW" or "Mb", the case is part of the meaning.
    matches = {choice for choice in choices if len(wanted) > 2 and _letters(choice) == wanted}
    return matches.pop() if len(matches) == 1 else word


def _letters(word: str) -> str:
    return _JOINT.sub("", word.strip()).lower()


def _converted(value: Any, schema: Json) -> Any:
    if _fits(value, schema) and not isinstance(value, dict | list):
        return value
    options = [each for each in schemas.alternatives(schema) if schemas.types(each) != ["null"]]
    if len(options) == 1 and not schemas.declared(schema):
        return _converted(value, options[0])
    if isinstance(value, dict):
        return _converted_object(value, schema)
    if isinstance(value, list):
        plain = isinstance(schema.get("items"), dict) and "prefixItems" not in schema
        return [_converted(item, schema["items"]) for item in value] if plain else value
    fitting = [each for each in _spellings(value, schema) if _fits(each, schema)]
    return fitting[0] if fitting else value


def _converted_object(value: Json, schema: Json) -> Json:
    known = schemas.declared(schema)
    names = [respelled(key, known) if schemas.lists_every_key(schema) else key for key in value]
    if len(set(names)) < len(names):
        return value
    items = zip(names, value.values(), strict=True)
    return {name: _converted(item, known.get(name, {})) for name, item in items}


def _spellings(value: Any, schema: Json) -> list[Any]:
    """Other ways to write exactly this value."""
    if type(value) is int:
        return [str(value)]
    if type(value) is float:
        return [int(value)] if value.is_integer() and abs(value) < 2**53 else []
    if not isinstance(value, str):
        return []
    listed = [choice for choice in schemas.choices(schema) or () if isinstance(choice, str)]
    found: list[Any] = [respelled(value, listed)]
    try:
        parsed = json.loads(value)
        written = json.dumps(parsed, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return found
    # Writing it back shows whether a digit or a repeated key was lost. "null" may be a word.
    if parsed is not None and "".join(written.split()) == "".join(value.split()):
        found.append(parsed)
    return found


def _fits(value: Any, schema: Json) -> bool:
    return next(schemas.value_problems(value, schema), None) is None
