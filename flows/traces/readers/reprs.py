"""Messages that a tracer wrote as Python prints them. They are parsed, and never run."""

import ast
import re
from typing import Any

MAX_CHARS = 2**20
_OPENING = re.compile(r"\[*(\{'|\w+\(\w+=)|(?P<bare>\w+=)")
_TEXT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Outside its texts, a repr may have an enum's member, and pydantic's only a space between fields.
_NOT_PYTHON = re.compile(rf"({_TEXT})|<[\w.]+: ({_TEXT})>|(?<!,) (?=\w+=)")


def from_repr(value: Any) -> Any:
    """The data that a repr shows, with each object as its fields. Anything else is unchanged."""
    if not isinstance(value, str) or len(value) > MAX_CHARS:
        return value
    if not (opening := _OPENING.match(value)):
        return value
    source = _NOT_PYTHON.sub(lambda found: found[1] or found[2] or ", ", value)
    try:
        return _data(
            ast.parse(f"Message({source})" if opening["bare"] else source, mode="eval").body
        )
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return value


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=name, keywords=keywords):
            fields = {each.arg: _data(each.value) for each in keywords if each.arg}
            if "role" in fields or "additional_kwargs" not in fields:
                return fields
            # LangChain's message has its role in its class's name, which str() leaves out.
            is_reply = fields.get("response_metadata") or fields.get("tool_calls")
            likely = "tool" if "tool_call_id" in fields else "ai" if is_reply else "human"
            return {**fields, "role": ast.unparse(name).partition("Message")[0] or likely}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_data, items))
        case ast.Dict(keys=names, values=values):
            return {str(_data(n)): _data(v) for n, v in zip(names, values, strict=True)}
        case ast.Constant(value=str() | int() | float() | None) | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not data")
