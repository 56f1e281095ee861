"""GBNF grammars for the text dialect: well-formed calls or prose, or one of some answers."""

import json
from collections.abc import Callable, Sequence

from papergraft.harness import schema as schemas
from papergraft.harness.messages import Json, Tool

# Prose must not open like a call, or a misspelt call would pass as prose.
_SHARED = r"""
prose ::= ([A-Z0-9] [a-zA-Z0-9]* | [^a-zA-Z0-9_` \t\n]) ([^a-zA-Z0-9_(] [^\x00]*)?
string ::= "\"" ([^"\\\n] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,39})
number ::= integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,3})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (value (", " value)*)? "]"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | null | array | object
argument ::= [a-zA-Z_] [a-zA-Z0-9_]* "=" value
"""


def call_grammar(tools: Sequence[Tool], prose: bool = True, several: bool = True) -> str:
    calls = 'call ("\\n" call)*' if several else "call"
    root = f"{calls} | prose" if prose else calls
    return f"root ::= {root}\ncall ::= {' | '.join(map(_call, tools))}{_SHARED}"


def answer_grammar(answers: Sequence[str]) -> str:
    return f"root ::= {' | '.join(map(_literal, answers))}"


def _call(tool: Tool) -> str:
    schema = schemas.simplified(tool.parameters)
    if schemas.lists_every_key(schema):
        arguments = _members(schema, lambda name: f"{name}=")
    else:
        arguments = '(argument (", " argument)*)?'
    return f'{_literal(f"{tool.name}(")} {arguments} ")"'


def _members(schema: Json, label: Callable[[str], str]) -> str:
    """The required keys in order, and then any of the optional ones."""
    declared, needed = schemas.declared(schema), schemas.required(schema)
    rules = {name: f"{_literal(label(name))} {_value(each)}" for name, each in declared.items()}
    required = [rule for name, rule in rules.items() if name in needed]
    optional = [rule for name, rule in rules.items() if name not in needed]
    later = "".join(f' (", " {rule})?' for rule in optional)
    if required or not optional:
        return ' ", " '.join(required) + later
    return f"(({' | '.join(optional)}){later})?"


def _value(schema: Json) -> str:
    kinds, allowed = schemas.types(schema), schemas.choices(schema)
    if allowed is not None:
        options = [_literal(json.dumps(value, ensure_ascii=False)) for value in allowed]
        options += ["null"] if "null" in kinds else []
    elif kinds:
        options = [_of_type(kind, schema) for kind in kinds]
    else:
        options = [_value(each) for each in schemas.alternatives(schema)] or ["value"]
    return options[0] if len(options) == 1 else f"({' | '.join(options)})"


def _of_type(kind: str, schema: Json) -> str:
    if kind == "array" and isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
        item = _value(schema["items"])
        return f'"[" ({item} (", " {item})*)? "]"'
    if kind == "object" and schemas.declared(schema) and schemas.lists_every_key(schema):
        members = _members(schema, lambda name: f"{json.dumps(name, ensure_ascii=False)}: ")
        return f'"{{" {members} "}}"'
    return kind


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
