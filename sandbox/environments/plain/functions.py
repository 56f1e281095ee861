"""A module's functions as tools, with schemas from their annotations."""

import asyncio
import copy
import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from papergraft.harness import Call, Json, Message, Tool, call_problems
from papergraft.harness.text_calls import parse_calls

SET_UP = "setup"
# No argument causes these, so the episode must not score. HTTP clients have classes of their own.
_NOT_THE_AGENTS = (
    *("ImportError", "NameError", "MemoryError"),
    *("ConnectionError", "ConnectError", "ConnectTimeout", "APIConnectionError"),
)
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Functions:
    def __init__(self, module: ModuleType, skip: str = "") -> None:
        defined = [
            name
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        public = [name for name in defined if name not in (skip, SET_UP) and name[0] != "_"]
        self._module = module
        self.tools = [_tool(n, getattr(module, n)) for n in getattr(module, "__all__", public)]
        examples = getattr(module, "EXAMPLES", {})
        shown = [_example(request, calls, self.tools) for request, calls in examples.items()]
        self.tools = [
            replace(tool, examples=tuple(e for e in shown if e[1].calls[0].name == tool.name))
            for tool in self.tools
        ]

    def set_up(self, task: Json, folder: str) -> None:
        if hasattr(self._module, SET_UP):
            getattr(self._module, SET_UP)(copy.deepcopy(task))

    def run(self, call: Call) -> str:
        if problems := call_problems(call, self.tools):
            return f"Error: {'; '.join(problems)}."
        try:
            result = getattr(self._module, call.name)(**copy.deepcopy(call.arguments))
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
        except Exception as error:
            if any(kind.__name__ in _NOT_THE_AGENTS for kind in type(error).__mro__):
                raise
            return f"Error: {type(error).__name__}: {error}"
        if isinstance(result, str):
            return result
        return "ok" if result is None else json.dumps(result, ensure_ascii=False, default=str)

    def close(self) -> None:
        """There is nothing to end."""


def _example(request: str, written: str, tools: Sequence[Tool]) -> tuple[Message, ...]:
    calls = parse_calls(written, tools)
    if not calls or any(call_problems(call, tools) for call in calls):
        raise ValueError(f"in EXAMPLES, make {written!r:.80} valid calls of your tools, one a line")
    turns = [Message("user", request)]
    for number, call in enumerate(calls):
        turns.append(Message("assistant", calls=(replace(call, id=str(number)),)))
        turns.append(Message("tool", "ok", call_id=str(number)))
    return (*turns, Message("assistant", "Done."))


def _tool(name: str, function: Callable[..., Any]) -> Tool:
    hints = typing.get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    schema = {
        "type": "object",
        "properties": {
            p.name: _schema(hints.get(p.name, Any), f"{name}'s {p.name}") for p in named
        },
        "required": [p.name for p in named if p.default is p.empty],
    }
    return Tool(name, inspect.getdoc(function) or "", schema)


def _schema(hint: Any, where: str) -> Json:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        note = " ".join(each for each in arguments[1:] if isinstance(each, str))
        return _schema(arguments[0], where) | ({"description": note} if note else {})
    if origin is Literal:
        return {**_schema(type(arguments[0]), where), "enum": list(arguments)}
    if origin in (typing.Union, UnionType):
        options = [_schema(each, where) for each in arguments]
        if not all(options):
            return {}
        if len(options) == 2 and arguments[1] is NoneType:
            enum = {"enum": [*options[0]["enum"], None]} if "enum" in options[0] else {}
            return {**options[0], "type": [options[0]["type"], "null"], **enum}
        return {"type": list(dict.fromkeys(option["type"] for option in options))}
    if origin in (list, Sequence):
        return {"type": "array", "items": _schema(arguments[0], where) if arguments else {}}
    if origin in (dict, Mapping):
        return {"type": "object"}
    if hint is Any:
        return {}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    raise TypeError(f"annotate {where} with str, int, float, bool, list, dict or Literal")
