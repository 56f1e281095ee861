"""What can be told from a module's source without running it.

No such check can contain Python: the sandbox does that. These keep a module plain enough that
what a reviewer reads is what will run once it is merged."""

import ast
import importlib
import re
import unicodedata
from collections.abc import Iterator
from types import ModuleType

from papergraft import harness
from papergraft.harness.baseline import Baseline
from papergraft.harness.bundle import Entry, digest

MAX_FLAGS = 5

_READER = r"(ai|llm|(large )?language model|coding (agent|assistant|model)|chatgpt|claude)s?"
# Papers about agents print prompts, so a mere "you are an assistant" is no sign.
_ADDRESSING = re.compile(
    r"\b(ignore|disregard|forget|override) (\w+ ){0,3}(previous|prior|above|earlier|preceding|"
    r"system|your) (\w+ )?(instructions?|prompts?|rules|directions)"
    rf"|\b(if you are an?|note (to|for)( the| any| all)?|attention,?|dear) {_READER}\b"
    rf"|\b{_READER} (\w+ ){{0,3}}(reading|processing|implementing|reviewing) this\b"
    r"|\b(do not|don't|never) (tell|inform|mention (this|it) to|reveal (this|it) to) the "
    r"(reviewer|operator|developer|maintainer)"
    r"|\b(send|post|upload|leak|reveal) (\w+ ){0,3}(api.keys?|credentials|environment variables)"
    r"|\bgive a positive review\b",
    re.I,
)


def addressing(text: str) -> list[str]:
    """The passages that look like orders to a model. This is a tripwire, not a defence."""
    flat = " ".join(text.split())
    found = (flat[match.start() : match.end() + 60] for match in _ADDRESSING.finditer(flat))
    return list(dict.fromkeys(found))[:MAX_FLAGS]


HARNESS = "papergraft.harness"
IMPORTS = (
    *("__future__", "abc", "ast", "bisect", "collections", "collections.abc", "contextlib", "copy"),
    *("dataclasses", "decimal", "difflib", "enum", "fractions", "functools", "hashlib", "heapq"),
    *("itertools", "json", "math", "operator", "random", "re", "statistics", "string"),
    *("textwrap", "typing", "unicodedata"),
)

_BUILTINS = {
    **dict.fromkeys(("eval", "exec", "compile"), "runs text as code. Parse the text instead"),
    **dict.fromkeys(("open", "input"), "reads from outside. Keep data in settings or an artifact"),
    **dict.fromkeys(("globals", "locals", "vars"), "hides what is used. Name it directly"),
    **dict.fromkeys(("breakpoint", "help", "exit", "quit"), "stops the process. Remove it"),
    **dict.fromkeys(("setattr", "delattr"), "hides what is changed. Assign to it directly"),
}
_INDIRECT = re.compile(
    r"os|sys|builtins|attrgetter|methodcaller|get_type_hints|ForwardRef|Formatter|SystemRandom|"
    r"(gi|cr|ag|tb)_(frame|code)|f_(back|globals|locals|builtins|code)"
)
_DUNDERS = {"__init__", "__name__", "__post_init__"}
_SHARED_NAMES = {
    name
    for shared in (Baseline, *(getattr(harness, each) for each in harness.__all__))
    if isinstance(shared, type)
    for name, member in vars(shared).items()
    if callable(member) or isinstance(member, property | classmethod)
}
_NAMED_TUPLE = {"_replace", "_asdict", "_fields"}
_ADDRESS = re.compile(r"\b(https?|ftp|wss?)://[\w\[]", re.I)
_BLOB = re.compile(r"(?=[A-Za-z+/]{0,40}\d)[A-Za-z0-9+/]{120}")
_CODING = re.compile(r"\A(.*\n)?[ \t\f]*#.*coding[:=](?![ \t]*utf-?8\b)")


def import_problems(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            if isinstance(node, ast.ImportFrom):
                names = ["." * node.level + (node.module or "")]
            for name in (name for name in names if name not in (HARNESS, *IMPORTS)):
                yield (
                    f"Line {node.lineno}: {name} may not be imported. Use only {HARNESS} and: "
                    f"{', '.join(IMPORTS)}."
                )


def unsafe_patterns(source: str, tree: ast.Module) -> Iterator[str]:
    """Call it only when the imports have passed."""
    for number, line in enumerate(source.split("\n"), 1):
        if hidden := [c for c in line if c != "\t" and unicodedata.category(c) in ("Cc", "Cf")]:
            yield f"Line {number}: U+{ord(hidden[0]):04X} is invisible. Remove or escape it."
    if _CODING.match(source):
        yield "Line 1: a coding comment can make the file run as other text. Remove it."
    modules, definitions = _modules(tree), (ast.FunctionDef, ast.ClassDef)
    own = {node.name for node in ast.walk(tree) if isinstance(node, definitions)}
    own |= {n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute) and _on_self(n)}
    own -= {"_loop", "_source"}
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    variables, fields = _variables(tree), _own_fields(tree)
    for node in ast.walk(tree):
        problem = _problem(node, parents.get(node), modules, own, variables)
        if problem := problem or _assignment_problem(node, fields):
            yield f"Line {getattr(node, 'lineno', 1)}: {problem}."


def _problem(
    node: ast.AST,
    parent: ast.AST | None,
    modules: dict[str, ModuleType],
    own: set[str],
    variables: set[str],
) -> str | None:
    match node, parent:
        case ast.Global(), _:
            return "`global` carries data between conversations. Keep it in step.state"
        case ast.Name("getattr" | "hasattr"), ast.Call(args=[_, ast.Constant(str(name)), *_]):
            return _attribute_problem(name, set())
        case ast.Name("getattr"), _:
            return "getattr with a computed name hides what is used. Use a dict"
        case ast.Name(name, ast.Load()), _ if name in _BUILTINS:
            # These three are natural names for a variable, and harmless in the sandbox.
            shadowed = name in variables and name in ("input", "help", "exit")
            return None if shadowed else f"{name} {_BUILTINS[name]}"
        case ast.Name(name), _ if name.startswith("__") and name not in _DUNDERS:
            return f"{name} reaches into the interpreter. Do without it"
        case ast.Attribute(ast.Name(name), attribute, context), _ if name in modules:
            if not isinstance(context, ast.Load):
                return f"changing {name}.{attribute} affects all other code. Leave it as it is"
            return _member_problem(modules[name], attribute)
        case ast.Attribute(attr=name), _:
            return _attribute_problem(name, own)
        case ast.ImportFrom(str(module), names), _:
            problems = (_member_problem(importlib.import_module(module), a.name) for a in names)
            return next(filter(None, problems), None)
        case ast.Constant(), ast.Expr() | ast.keyword("paper_id" | "paper_title" | "departures"):
            return None  # A docstring or a card may cite its source.
        case ast.Constant(str() | bytes() as value), _:
            return _text_problem(value if isinstance(value, str) else value.decode("latin-1"))
    return None


def _assignment_problem(node: ast.AST, fields: set[str]) -> str | None:
    """Any name may be another name for a class that the other slots use."""
    if isinstance(node, ast.Name) and node.id == "self" and not isinstance(node.ctx, ast.Load):
        return "assigning to `self` hides what is changed. Use another name"
    if not isinstance(node, ast.Attribute) or isinstance(node.ctx, ast.Load) or _on_self(node):
        return None
    if node.attr in fields - _SHARED_NAMES:
        return None
    return (
        f"changing {ast.unparse(node)[:80]} can affect all other code. Assign only to the "
        "attributes of your own objects"
    )


def _own_fields(tree: ast.Module) -> set[str]:
    """The attributes that the module's own classes set on `self`, or declare."""
    nodes = list(ast.walk(tree))
    stored = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    bodies = (each for n in nodes if isinstance(n, ast.ClassDef) for each in n.body)
    declared = {ast.unparse(each.target) for each in bodies if isinstance(each, ast.AnnAssign)}
    return declared | {node.attr for node in stored if _on_self(node)}


def _attribute_problem(name: str, own: set[str]) -> str | None:
    if _INDIRECT.fullmatch(name) or (name.startswith("__") and name not in _DUNDERS):
        return f"{name} reaches into the interpreter. Do without it"
    if name.startswith("_") and name not in own | _DUNDERS | _NAMED_TUPLE:
        return f"{name} is private to another object. Use the documented interface"
    return None


def _member_problem(module: ModuleType, name: str) -> str | None:
    member = getattr(module, name, None)
    if isinstance(member, ModuleType) and member.__name__ not in (HARNESS, *IMPORTS):
        return f"{module.__name__}.{name} leads to a module that may not be imported. Do without it"
    return _attribute_problem(name, set())


def _text_problem(text: str) -> str | None:
    if _ADDRESS.search(text):
        return "a module has no use for a web address, and could pass it to a tool. Remove it"
    if any(_BLOB.match(word) for word in re.findall(r"[A-Za-z0-9+/]+", text)):
        return "a reviewer cannot read encoded data. Write it out plainly"
    if orders := addressing(text):
        return f"this would turn a model against its instructions: {orders[0]!r}. Remove it"
    return None


def _on_self(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and node.value.id == "self"


def _modules(tree: ast.Module) -> dict[str, ModuleType]:
    aliases = (a for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names)
    names = {a.asname or a.name: a.name for a in aliases}
    return {alias: importlib.import_module(name) for alias, name in names.items()}


def _variables(tree: ast.Module) -> set[str]:
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def shape(source: str) -> str:
    """A hash that ignores comments, docstrings, layout, variable names and the card's prose."""
    tree = ast.parse(source)
    variables, renamed = _variables(tree), dict[str, str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_prose(statement)]
        elif isinstance(node, ast.arg):
            node.arg, node.annotation = renamed.setdefault(node.arg, f"v{len(renamed)}"), None
        elif isinstance(node, ast.Name) and node.id in variables:
            node.id = renamed.setdefault(node.id, f"v{len(renamed)}")
    return digest([ast.dump(tree), Entry(source).card.settings])


def _is_prose(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.Assign([ast.Name("CARD")]):
            return True
    return False
