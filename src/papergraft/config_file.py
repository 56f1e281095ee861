"""Reading papergraft.toml, and saying what is wrong with it."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from papergraft.config import CONFIG, FORMAT, GRADERS, Access, Config, Record
from papergraft.errors import InputError


def load_config(root: Path) -> Config:
    path = root / CONFIG
    if not path.is_file():
        raise InputError(
            f"There is no {CONFIG} in {root}. Name your project with --project, "
            "or start one with `papergraft init`."
        )
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from None
    if isinstance(found := document.get("format"), int) and found > FORMAT:
        raise InputError(f"{path} has format {found}. Upgrade Papergraft to read it.")
    return validated(document, str(path))


def validated(document: dict[str, Any], where: str) -> Config:
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        problems = "".join(dict.fromkeys(f"\n  {_explain(each)}" for each in error.errors()))
        raise InputError(f"Fix {where} (see docs/configuration.md):{problems}") from None


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        sections = [*Record.__subclasses__(), *Access.__subclasses__()]
        known = {
            name for s in sections if s.__module__ == Config.__module__ for name in s.model_fields
        }
        typed = problem["loc"][-1]
        if typed in known:
            return f"{key}: this key belongs in another section"
        near = difflib.get_close_matches(typed.lower(), known, n=1)
        return f"{key}: unknown key" + (f"; did you mean {near[0]}?" if near else "")
    if key == "format":
        return f"format: start the file with `format = {FORMAT}`"
    if problem["type"].startswith("date_"):
        return f"{key}: write the date as YYYY-MM-DD"
    if key.startswith("environment.grader"):
        return f"environment.grader: use {GRADERS}"
    if key == "environment.use":
        return (
            f'{key}: use "desk", "tau2", "appworld", "steering", "horizon", "in3", or a class '
            'such as "shop.py:Shop"'
        )
    return ": ".join(filter(None, [key, problem["msg"].removeprefix("Value error, ")]))
