"""Reading a file as its strings, which an edit may change, and all the rest, which it may not."""

import ast
import io
import json
import re
import tokenize
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from papergraft.sandbox.edits import templates, yaml_text

_JINJA_KINDS, _YAML_KINDS = (".jinja", ".jinja2", ".j2"), (".yaml", ".yml")
TEXT_KINDS = (".md", ".mdc", ".txt", ".prompt", *_JINJA_KINDS)
KINDS = (*TEXT_KINDS, ".py", ".json", ".toml", *_YAML_KINDS)

# Two words, or a run of a script that has no spaces.
_WORDS = re.compile(r"[^\W\d_]\S{0,40}\s+\S{0,40}[^\W\d_]|[^\W\x00-\u024f]{5}")
# A model may be sent these too, by a program that we cannot read and that also depends on them.
_CODE_KEY = re.compile(r"enum|const|.*(commands?|cmd|sql|regex)", re.I)
_FRONT_MATTER = re.compile(r"\ufeff?---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)", re.S)
_DESCRIPTION = re.compile(r"^description:(.*)", re.M)
_TOML_STRING_OR_COMMENT = re.compile(
    r""""{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\n]*)""", re.S
)


class Passage(NamedTuple):
    """One string of a file, as the program that reads the file gets it."""

    text: str
    is_prose: bool  # Whether it could be. Only the agent's requests can show that it is.
    is_description: bool = False
    paths: tuple[tuple[str, ...], ...] = ()  # In a file of data, the keys that lead to it.
    renderers: frozenset[str] = frozenset()  # What is known to fill it in: see `templates`.


class Reading(NamedTuple):
    passages: list[Passage]
    rest: Any  # All else. Two files with equal `rest` differ only inside their passages.


def kind_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


@lru_cache(256)
def read(name: str, content: str) -> Reading:
    """Raises ValueError if the file does not parse."""
    content, kind = re.sub(r"\r\n?", "\n", content.removeprefix("\ufeff")), kind_of(name)
    passages: list[Passage] = []
    try:
        if kind == ".py":
            return _python(content)
        if kind == ".json":
            data = json.loads(content, object_pairs_hook=tuple)  # It keeps a repeated key.
            return Reading(passages, _without_strings(data, (), passages))
        if kind == ".toml":
            comments = list(filter(None, _TOML_STRING_OR_COMMENT.findall(content)))
            rest = _without_strings(tomllib.loads(content), (), passages)
            return Reading(passages, (rest, comments))
    except (SyntaxError, tokenize.TokenError, RecursionError, MemoryError) as error:
        raise ValueError(" ".join(str(error).split())) from None
    if kind in _YAML_KINDS:
        values, rest = yaml_text.read(content)
        return Reading([_value(each.text, *each.paths) for each in values], rest)
    return _document(content, frozenset({"jinja"} if kind in _JINJA_KINDS else ()))


def as_meant(name: str, content: str, old: str, new: str) -> tuple[str, str]:
    """A replacement, widened and quoted where YAML would otherwise read another value from it."""
    if content.count(old) != 1:
        return old, new
    start, edited = content.index(old), content.replace(old, new)
    before, after = _FRONT_MATTER.match(content), _FRONT_MATTER.match(edited)
    if kind_of(name) in _YAML_KINDS:
        mended = yaml_text.as_meant(content, edited)
    elif kind_of(name) in TEXT_KINDS and before and after:
        front = yaml_text.as_meant(before[1], after[1])
        mended = edited[: after.start(1)] + front + edited[after.end(1) :]
    else:
        return old, new
    end = start + len(old)
    while not mended.startswith(content[:start]):
        start = content.rfind("\n", 0, start - 1) + 1
    while not mended[start:].endswith(content[end:]):
        end = content.find("\n", end + 1) % (len(content) + 1)
    return content[start:end], mended[start : len(mended) - len(content) + end]


def _document(content: str, renderers: frozenset[str]) -> Reading:
    """Of a skill's front matter, only the description is prose. The rest can grant it tools."""
    if not (front := _FRONT_MATTER.match(content)):
        return Reading([Passage(content, True, renderers=renderers)], None)
    # Many skills have front matter that is no YAML, and is read line by line.
    texts = list(map(str.strip, _DESCRIPTION.findall(front[1])))
    passages = [_value(text, ("description",)) for text in texts]
    rest: Any = _DESCRIPTION.sub("description:", front[1])
    with suppress(ValueError):
        values, rest = yaml_text.read(front[1])
        passages = [
            Passage(each.text, is_it := each.paths == [("description",)], is_it) for each in values
        ]
    return Reading([*passages, Passage(content[front.end() :], True, renderers=renderers)], rest)


def _value(text: str, *paths: tuple[str, ...]) -> Passage:
    keys = {path[-1] for path in paths if path}
    is_description = keys == {"description"}
    is_prose = not any(map(_CODE_KEY.fullmatch, keys)) and bool(_WORDS.search(text))
    return Passage(text, is_description or is_prose, is_description, paths)


def _without_strings(value: Any, path: tuple[str, ...], passages: list[Passage]) -> Any:
    """The strings are added to `passages`."""
    if isinstance(value, dict | tuple):
        pairs = value.items() if isinstance(value, dict) else value
        return [(key, _without_strings(item, (*path, key), passages)) for key, item in pairs]
    if isinstance(value, list):
        return [_without_strings(item, path, passages) for item in value]
    if not isinstance(value, str):
        return repr(value)
    passages.append(_value(value, path))
    return str


def _python(content: str) -> Reading:
    tree = ast.parse(content)
    descriptions, passages = set(_descriptions(tree)), []
    for node in list(_literals(tree)):
        text, is_description = literal_text(node), node in descriptions
        passage = Passage(text, is_description or bool(_WORDS.search(text)), is_description)
        if isinstance(node, ast.JoinedStr):
            passage = passage._replace(renderers=frozenset({"format"}))
            node.values = [part for part in node.values if not isinstance(part, ast.Constant)]
        else:
            node.value = ""
        passages.append(passage)
    tokens = tokenize.generate_tokens(io.StringIO(content).readline)
    comments = [token.string for token in tokens if token.type == tokenize.COMMENT]
    return Reading(passages, (ast.dump(tree), comments))


def literal_text(node: ast.Constant | ast.JoinedStr) -> str:
    """An f-string is given as str.format would take it."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    text = ""
    for part in node.values:
        if isinstance(part, ast.Constant):
            text += str(part.value).replace("{", "{{").replace("}", "}}")
        elif isinstance(part, ast.FormattedValue):
            text += "{" + "_".join(re.findall(r"[\w.]+", ast.unparse(part.value))) + "}"
    return text


def _literals(node: ast.AST) -> Iterator[ast.Constant | ast.JoinedStr]:
    """An f-string is one literal, so that strings inside its fields stay code."""
    match node:
        case ast.JoinedStr() | ast.Constant(str()):
            yield node
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _literals(child)


def _descriptions(tree: ast.Module) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(body=[ast.Expr(first), *_]):
                yield first
            case ast.AsyncFunctionDef(body=[ast.Expr(first), *_]):
                yield first
            case ast.Subscript(ast.Name("Annotated"), ast.Tuple([_, *notes])):
                yield from notes
            case ast.keyword("description", value):
                yield value
            case ast.Dict(keys, values):
                names = (getattr(key, "value", None) for key in keys)
                yield from (v for k, v in zip(names, values, strict=True) if k == "description")


def structure_problems(before: Reading, after: Reading) -> Iterator[str]:
    """How an edited file differs in more than prose."""
    if before.rest != after.rest or len(before.passages) != len(after.passages):
        yield "It changes code, keys or comments. Change only the text inside a string."
        return
    for old, new in zip(before.passages, after.passages, strict=True):
        if old.text == new.text:
            continue
        if not old.is_prose:
            yield (
                "It changes a string that the model was never sent, or that the program compares, "
                "looks up or runs. Leave it."
            )
        elif problem := templates.problem(old.text, new.text, old.renderers):
            yield problem
