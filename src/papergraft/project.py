"""A project: a folder with papergraft.toml, and its state in .papergraft/."""

import difflib
import fcntl
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from pydantic import ValidationError, create_model

from papergraft import plugins
from papergraft.config import BUILTIN, CONFIG, FORMAT, GRADERS, Access, Config, Models, Record
from papergraft.errors import InputError, PapergraftError
from papergraft.helpers.workers import CORES
from papergraft.ledger import Ledger


def load_config(root: Path) -> Config:
    path = root / CONFIG
    if not path.is_file():
        raise InputError(
            f"There is no {CONFIG} in {root}. Name your project with --project, "
            "or start one with `papergraft init`."
        )
    return parsed_config(path.read_bytes(), str(path))


def parsed_config(content: bytes, where: str) -> Config:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid UTF-8 TOML: {error}") from None
    if isinstance(found := document.get("format"), int) and found > FORMAT:
        raise InputError(f"{where} has format {found}. Upgrade Papergraft to read it.")
    return validated(document, where)


@cache
def _config_with_studies() -> type[Config]:
    sections: Any = {name: (s.kind, s.default) for name, s in plugins.SECTIONS.merged().items()}
    return create_model("Config", __base__=Config, __module__=Config.__module__, **sections)


def validated(document: dict[str, Any], where: str) -> Config:
    try:
        return _config_with_studies().model_validate(document)
    except ValidationError as error:
        problems = "".join(dict.fromkeys(f"\n  {_explain(each)}" for each in error.errors()))
        raise InputError(f"Fix {where} (see docs/reference/configuration.md):{problems}") from None


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        sections = [_config_with_studies(), *Record.__subclasses__(), *Access.__subclasses__()]
        ours = (each for each in sections if each.__module__.endswith((".config", ".settings")))
        known = {name for each in ours for name in each.model_fields}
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
    return ": ".join(filter(None, [key, problem["msg"].removeprefix("Value error, ")]))


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    # For a git revision other than the work tree: where each of its files is, and its hash.
    source: Callable[[Path], Path] = Path
    revision: str = ""

    @classmethod
    def open(cls, root: Path) -> "Project":
        return cls(root.resolve(), load_config(root))

    @classmethod
    def open_or_default(cls, root: Path | None) -> "Project":
        """For commands that also work outside a project, with no models and default settings."""
        if root or Path(CONFIG).exists():
            return cls.open(root or Path())
        unused = {"models": {"task": {"name": BUILTIN}}, "environment": {"tasks": "none"}}
        folder = user_cache_path("papergraft/no-project", ensure_exists=True)
        return cls(folder, validated({"format": FORMAT, **unused}, "the defaults"))

    def changed(self, where: str = "the command's options", /, **settings: Any) -> "Project":
        """With settings from the command line. A dict changes a section, and None nothing."""
        config = self.config.model_dump(exclude_unset=True)
        for name, value in settings.items():
            if isinstance(value, dict):
                given = {key: each for key, each in value.items() if each is not None}
                config[name] = config.get(name, {}) | given
            elif value is not None:
                config[name] = value
        return replace(self, config=validated(config, where))

    def without_models(self) -> "Project":
        models = Models(task=self.config.models.task)
        return replace(self, config=self.config.model_copy(update={"models": models}))

    @cached_property
    def state(self) -> Path:
        folder = self.root / ".papergraft"
        folder.mkdir(mode=0o700, exist_ok=True)
        # The folder ignores itself, so that the user's work tree stays clean.
        (folder / ".gitignore").write_text("*\n")
        return folder

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.state)

    @property
    def workers(self) -> int:
        """Episodes in flight: one per core for a local model, which gets a server for each."""
        local = min(CORES, 8)
        return self.config.workers or (local if self.config.models.task.local else 8)

    @property
    def is_busy(self) -> bool:
        """Whether a command holds the lock."""
        with suppress(PapergraftError), self.exclusive():
            return False
        return True

    @contextmanager
    def exclusive(self, wait: bool = False) -> Iterator[None]:
        """Only one command at a time may run episodes. The lock ends with the process."""
        with (self.state / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise PapergraftError(
                    f"Another Papergraft command is running in {self.root}. Wait for it to end."
                ) from None
            yield
