"""What the user's Python does with a string, besides sending it to a model.

A value is followed back from where it is compared, looked up, run or filled in, through variables,
attributes, collections and functions, to a literal, a key of some data, or a file. Names are not
told apart between modules, so in doubt a string counts as used.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from papergraft.sandbox.edits.passages import TEXT_KINDS, Passage, kind_of, literal_text

Source = tuple[str, str]  # "text", "key", "under" or "file", and which.
Function = ast.FunctionDef | ast.AsyncFunctionDef

_RUNS_OR_LOOKS_UP = re.compile(
    r"(subprocess|os|re|shlex|importlib|runpy)\..*|eval|exec|compile|open|getattr|__import__"
    r"|system|(.*\.)?(popen|Popen|check_output|check_call|execute(many|script)?|read_sql\w*)"
    r"|.*\.(get|pop|setdefault|index|r?find|count|r?split|r?partition|replace|create_subprocess_\w+"
    r"|startswith|endswith|removeprefix|removesuffix)"
)
_INSPECTS = {"startswith", "endswith", "removeprefix", "removesuffix", "find", "index"}
_RENDERERS = {
    **dict.fromkeys(("format", "format_map"), "format"),
    **dict.fromkeys(("substitute", "safe_substitute"), "dollar"),
    "render": "jinja",
}
# Calls whose result holds the text of their object or their arguments.
_KEEPS_TEXT = re.compile(
    r"[lr]?strip|lower|upper|casefold|title|format(_map)?|join|replace|(en|de)code|splitlines|copy"
    r"|str|list|tuple|(frozen)?set|sorted|dedent|cleandoc|Template|from_string|getenv|Field|field"
)
# Every message has these, so they say nothing of which string is meant.
_MESSAGE_KEYS = {"content", "text", "description"}


class _Trail(NamedTuple):
    node: ast.AST
    in_values: bool = False  # Whether it is the node's values that are used, if it is a mapping.
    is_whole: bool = True  # A program may well cut up or search a file, as for its front matter.
    is_path: bool = False  # Whether it names a file whose text is used.


class Uses:
    def __init__(self, programs: Iterable[str]) -> None:
        self._values: dict[tuple[object, str], list[ast.AST]] = defaultdict(list)
        self._scopes: dict[ast.AST, Function | None] = {}
        self._functions: dict[str, list[Function]] = defaultdict(list)
        for program in programs:
            with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                self._enter(ast.parse(program), None)
        for node in self._scopes:
            self._bind(node)
        trails = defaultdict(list)
        for node in self._scopes:
            for use, trail in _uses(node):
                trails[use].append(trail)
        self._sources = {use: self._follow(each) for use, each in trails.items()}

    def of(self, file: str, passage: Passage) -> set[str]:
        """The renderers that fill it in, and "code" if the program depends on its wording."""
        names = {("text", passage.text.strip())}
        names |= {("key", path[-1]) for path in passage.paths if path}
        names |= {("under", path[-2]) for path in passage.paths if len(path) > 1}
        if kind_of(file) in TEXT_KINDS:
            names.add(("file", PurePosixPath(file).name))
        return {use for use, sources in self._sources.items() if names & sources}

    def _enter(self, node: ast.AST, scope: Function | None) -> None:
        self._scopes[node] = scope
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._functions[node.name].append(scope := node)
            for each in _parameters(node):
                self._values[scope, each] = []
        if isinstance(node, ast.ClassDef):
            self._functions[node.name] += (
                each
                for each in node.body
                if isinstance(each, ast.FunctionDef) and each.name == "__init__"
            )
        for child in ast.iter_child_nodes(node):
            self._enter(child, scope)

    def _bind(self, node: ast.AST) -> None:
        """Notes each value that the node gives to a variable, a field or a function's result."""
        scope, values = self._scopes[node], self._values
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, value=ast.AST() as value) | ast.AugAssign(target, _, value):
                self._assign(target, value)
            case ast.For(target, value) | ast.comprehension(target, value):
                self._assign(target, value)
            case ast.NamedExpr(target, value) | ast.withitem(value, ast.AST() as target):
                self._assign(target, value)
            case ast.alias(name, str(other)):
                values[None, other].append(ast.Name(name))
            case ast.Return(ast.AST() as value):
                values[scope, "return"].append(value)
            case ast.Dict(keys, items):
                for key, item in zip(keys, items, strict=True):
                    values["field", _constant(key)].append(item)
            case ast.arguments(args=names, defaults=defaults):
                for each, default in zip(names[::-1], defaults[::-1], strict=False):
                    values[scope, each.arg].append(default)
            case ast.Call(ast.Attribute(target, "append" | "add" | "extend"), [value]):
                self._assign(target, value)
            case ast.Call(function, arguments, keywords):
                for keyword in keywords:
                    values["field", keyword.arg or ""].append(keyword.value)
                for called in self._functions.get(_last_name(function), ()):
                    given = dict(zip(_parameters(called), arguments, strict=False))
                    for name, value in (given | {k.arg or "": k.value for k in keywords}).items():
                        values[called, name].append(value)

    def _assign(self, target: ast.AST, value: ast.AST) -> None:
        match target, value:
            case ast.Tuple(targets), ast.Tuple(items) if len(targets) == len(items):
                for each, item in zip(targets, items, strict=True):
                    self._assign(each, item)
            case ast.Tuple(targets), _:
                # The first of a mapping's items is its key.
                is_items = isinstance(value, ast.Call) and _last_name(value.func) == "items"
                for each in targets[is_items:]:
                    self._assign(each, value)
            case ast.Name(name), _:
                self._values[self._scopes[target], name].append(value)
            case ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))), _:
                self._values["field", name].append(value)

    def _follow(self, trails: list[_Trail]) -> set[Source]:
        found: set[Source] = set()
        seen = set(trails)
        while trails:
            for step in self._back(trails.pop()):
                if not isinstance(step, _Trail):
                    found.add(step)
                elif step not in seen:
                    seen.add(step)
                    trails.append(step)
        return found

    def _back(self, trail: _Trail) -> Iterator[_Trail | Source]:
        """Where a node's value comes from."""

        def to(*nodes: ast.AST, **changes: bool) -> Iterator[_Trail]:
            return (_Trail(**{**trail._asdict(), **changes, "node": node}) for node in nodes)

        node, values = trail.node, self._values
        match node:
            case ast.Constant(str(text)) if trail.is_path:
                yield "file", PurePosixPath(text).name
            case ast.Constant(str()) | ast.JoinedStr():
                yield "text", literal_text(node).strip()
                yield from to(*getattr(node, "values", ()))
            case ast.Name(name):
                scope = self._scopes.get(node)
                while scope and (scope, name) not in values:
                    scope = self._scopes[scope]
                yield from to(*values.get((scope, name), ()))
            case ast.Attribute(value, "value"):
                yield from to(value)
            case (
                ast.Attribute(_, key)
                | ast.Subscript(_, ast.Constant(str(key)))
                | ast.Call(ast.Attribute(_, "get"), [ast.Constant(str(key)), *_])
            ):
                yield from to(*getattr(node, "args", ())[1:])
                if key not in _MESSAGE_KEYS:
                    yield from [("key", key), *[("under", key)] * trail.in_values]
                    yield from to(*values.get(("field", key), ()), *values.get((None, key), ()))
            case ast.Subscript(value) | ast.Call(ast.Attribute(value, "get" | "values" | "items")):
                yield from to(value, in_values=True, is_whole=False)
            case ast.Call(ast.Attribute(value, "split" | "rsplit" | "partition")):
                yield from to(value, is_whole=False)
            case ast.Call(ast.Attribute(value, "read" | "read_text" | "readlines"), _):
                yield from to(*[value] * trail.is_whole, is_path=True)
            case ast.Call(ast.Attribute(_, "get_template"), [value, *_]):
                yield from to(value, is_path=True)
            case ast.Call(function, arguments, keywords):
                name = _last_name(function)
                for called in self._functions.get(name, ()):
                    yield from to(*values.get((called, "return"), ()))
                if trail.is_path or _KEEPS_TEXT.fullmatch(name):
                    owner = [function.value] if isinstance(function, ast.Attribute) else []
                    given = (each.value for each in keywords if each.arg not in _MESSAGE_KEYS)
                    yield from to(*owner, *arguments, *given)
            case ast.Dict(keys, items) if trail.in_values:
                pairs = zip(keys, items, strict=True)
                yield from to(*(item for k, item in pairs if _constant(k) not in _MESSAGE_KEYS))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.BoolOp(_, items):
                yield from to(*items)
            case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
                yield from to(first, second)
            case ast.ListComp(value) | ast.SetComp(value) | ast.GeneratorExp(value):
                yield from to(value)
            case ast.FormattedValue(value) | ast.Starred(value) | ast.Await(value):
                yield from to(value)


def _uses(node: ast.AST) -> Iterator[tuple[str, _Trail]]:
    """What a node does with the values that it is given."""
    code: list[ast.AST] = []
    match node:
        case ast.Compare(left, _, others):
            sides = [left, *others]
            constants = [each.value for each in sides if isinstance(each, ast.Constant)]
            # A test for None, a number or nothing does not depend on any wording.
            if all(isinstance(each, str) and each for each in constants):
                yield from (("code", _Trail(each, is_whole=not constants)) for each in sides)
        case ast.MatchValue(value) | ast.Match(value):
            code = [value]
        case ast.Subscript(owner, index) if _last_name(owner) != "Annotated":
            code = [index]
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            code = [
                *filter(None, keys),
                *(v for k, v in pairs if _constant(k) in ("enum", "const")),
            ]
        case ast.DictComp(key):
            code = [key]
        case ast.ClassDef(_, bases, _, body) if any("Enum" in _last_name(b) for b in bases):
            members = (each for each in body if isinstance(each, ast.Assign | ast.AnnAssign))
            code = [each.value for each in members if each.value]
        case ast.BinOp(left, ast.Mod()):
            yield "percent", _Trail(left)
        case ast.keyword("stop" | "stop_sequences" | "enum" | "choices", value):
            code = [value]
        case ast.Call(function, arguments, keywords):
            name, first = _last_name(function), [*arguments, *(k.value for k in keywords)][:1]
            owner = function.value if isinstance(function, ast.Attribute) else ast.Name("")
            in_shell = any(each.arg == "shell" for each in keywords)
            if in_shell or _RUNS_OR_LOOKS_UP.fullmatch(_dotted(function)):
                code = list(first)
            if name.endswith("Enum"):
                yield from (("code", _Trail(each, in_values=True)) for each in arguments)
            if name in _INSPECTS:
                yield "code", _Trail(owner, is_whole=False)
            if name in ("loads", "safe_load"):
                yield from (("code", _Trail(each, is_whole=False)) for each in first)
            if name in _RENDERERS:
                yield _RENDERERS[name], _Trail(owner)
    yield from (("code", _Trail(each)) for each in code)


def _parameters(function: Function) -> list[str]:
    every = (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)
    return [each.arg for each in every if each.arg not in ("self", "cls")]


def _constant(node: ast.AST | None) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ""


def _last_name(node: ast.AST) -> str:
    return _dotted(node).rpartition(".")[2]


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
