"""promptfoo's test columns, whose cells are assertions such as "icontains: Paris"."""

import re

from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.sandbox.environments.plain.graders import ASSERTIONS, TESTS

_REMEDY = "Remove it, or grade with a function of your own."
_ASSERTION = re.compile(r"(not-)?([a-z][a-z0-9-]*)(\([\d.]+\))?(?::(.*))?", re.S)
# Any other word that stands alone is an answer.
_NEEDS_NO_VALUE = re.compile(
    r"(is|contains|context)-.*|answer-relevance|moderation|guardrails|perplexity(-score)?"
)


def translated(row: Json, grader: object, where: str) -> Json:
    """The row with our own columns in place of promptfoo's. A user's grader reads them itself."""
    own = {name: cell for name, cell in row.items() if not name.startswith("__")}
    theirs = {name: cell.strip() for name, cell in row.items() if name not in own}
    if grader not in ("exact", "text", "judge"):
        return {name.removeprefix("__"): cell for name, cell in theirs.items()} | own
    for name, cell in ((name, cell) for name, cell in theirs.items() if cell):
        if not name.startswith("__expected"):
            raise InputError(f"{where}: promptfoo's column {name} is not supported. {_REMEDY}")
        is_negated, kind, value = _assertion(cell, where)
        if kind == "llm-rubric":
            if grader != "judge":
                raise InputError(f'{where} has a rubric. Set [environment] grader = "judge".')
            own["rubric"] = f"{own.get('rubric', '')}\n{value}".strip()
        elif kind == "equals" and not is_negated and not own.get("expected"):
            own["expected"] = value
        else:
            own.setdefault(ASSERTIONS, []).append([kind, value, not is_negated])
    return own


def _assertion(cell: str, where: str) -> tuple[bool, str, str]:
    """Whether it is negated, its kind, and its value."""
    refusal = f"{where}: promptfoo's assertion {cell[:60]!r} is not supported"
    if "{{" in cell or "file://" in cell:
        raise InputError(f"{refusal}, as it needs a template or a file. Write its value out.")
    if not (found := _ASSERTION.fullmatch(cell)) or found[2] in ("http", "https"):
        return False, "equals", cell
    negation, kind, threshold, value = found.groups()
    if value is None and not threshold and not _NEEDS_NO_VALUE.fullmatch(kind):
        return False, "equals", cell
    value = (value or "").strip()
    if kind in ("grade", "llm-rubric") and value and not negation and not threshold:
        return False, "llm-rubric", value
    # A value after is-json is a schema, and versions of promptfoo differ on quotes in a list.
    is_list = kind.endswith(("-any", "-all"))
    is_unclear = bool(value) == (kind == "is-json") or (is_list and '"' in value)
    if kind not in TESTS or is_unclear:
        raise InputError(
            f"{refusal}. We read {', '.join(TESTS)} and llm-rubric. If it is only an answer, put "
            "equals: before it. Otherwise remove it, or grade with a function of your own."
        )
    if kind == "regex":
        try:
            re.compile(value, re.ASCII)
        except re.error as error:
            raise InputError(f"{refusal}: {error}. Write it as Python's re does.") from None
    return bool(negation), kind, value
