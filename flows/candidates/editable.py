"""Which of the user's files may be edited, and which of them could be."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from papergraft.config import CONFIG, Record
from papergraft.errors import InputError
from papergraft.helpers.masking import secrets_in
from papergraft.helpers.private_files import KEEP_OUT, is_private
from papergraft.helpers.text import read_text
from papergraft.project import Project
from papergraft.sandbox.edits import passages
from papergraft.sandbox.edits.applying import file_text, places
from papergraft.sandbox.hosts.agent import AgentProcess
from papergraft.sandbox.hosts.environment import environment_files

MAX_FILES, MAX_BYTES = 200, 2**18
SUGGESTED = 10
_NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", ".git", ".papergraft"}
_SPEAKS_TO_A_MODEL = re.compile(r"prompt|instruction|policy|skill|description|\byou\b", re.I)


class EditableFile(Record):
    name: str
    text: str
    # As in a file of tools, whose other strings the grader may see.
    descriptions_only: bool = False
    secrets: list[str] = []  # Those of all the editable files. No writer is shown them.
    # The strings that episodes have shown to be prose, by their place, with what fills each in.
    prose: dict[int, list[str]] | None = None

    def masked(self, text: str) -> str:
        masks = {each: f"masked-secret-{number}" for number, each in enumerate(self.secrets, 1)}
        # A short one may be part of another word by chance.
        patterns = [
            rf"\b{each}\b" if each.isalnum() and len(each) < 8 else re.escape(each)
            for each in sorted(masks, key=len, reverse=True)
        ]
        text = text.replace("\r\n", "\n")
        return re.sub("|".join(patterns), lambda found: masks[found[0]], text) if masks else text

    def unmasked(self, text: str) -> str:
        real = {f"masked-secret-{number}": each for number, each in enumerate(self.secrets, 1)}
        return re.sub(r"masked-secret-\d+", lambda mask: real.get(mask[0], mask[0]), text)

    def reading(self, text: str | None = None) -> passages.Reading:
        """Of this file, or of an edited version of it."""
        reading = passages.read(self.name, self.text if text is None else text)
        marked = []
        for place, each in enumerate(reading.passages):
            is_prose = each.is_description if self.descriptions_only else each.is_prose
            if self.prose is not None:
                renderers = each.renderers.union(self.prose.get(place, ()))
                each = each._replace(renderers=renderers)
                is_prose = is_prose and place in self.prose
            marked.append(each._replace(is_prose=is_prose))
        return reading._replace(passages=marked)


def editable_files(project: Project) -> dict[str, EditableFile]:
    """Those that [candidates] editable lists. A folder or pattern gives only the ones that fit."""
    found: dict[str, EditableFile] = {}
    root, rules = project.root, _Rules(project)
    for typed in project.config.candidates.editable:
        name = os.path.normpath(typed)
        try:
            if name.split("/")[0] in ("", ".", ".."):
                raise InputError("Name files or folders inside the project.")
            if (root / name).is_file():
                files = [rules.require(root / name)]
            elif not (files := list(rules.among(_matching(root, name)))):
                raise InputError("It matches no file that can be edited. Name one, to learn why.")
        except InputError as error:
            raise InputError(f"[candidates] editable names {typed}. {error}") from None
        found |= {file.name: file for file in files}
        if len(found) > MAX_FILES:
            raise InputError(f"[candidates] editable has over {MAX_FILES} files. List fewer.")
    return with_secrets(found)


def with_secrets(files: dict[str, EditableFile]) -> dict[str, EditableFile]:
    secrets = secrets_in([file.text.replace("\r\n", "\n") for file in files.values()])
    return {name: file.model_copy(update={"secrets": secrets}) for name, file in files.items()}


def without_secrets(text: str) -> str:
    """For showing a part of a user's file. Its addresses stay."""
    return EditableFile(name="", text=text, secrets=secrets_in([text])).masked(text)


def own_files(project: Project, tops: Iterable[Path]) -> list[Path]:
    """The files at or under these paths, if they are the project's and no installed package's."""
    inside = (top.relative_to(project.root) for top in tops if top.is_relative_to(project.root))
    ours = sorted(top for top in inside if _NOT_THE_USERS.isdisjoint(top.parts))
    return [path for top in ours for path in _files_in(project.root / top)]


def programs(project: Project) -> Iterator[str]:
    """The Python that episodes may run."""
    for path in own_files(project, _Rules(project).read_by_episodes):
        if path.suffix == ".py" and path.is_file():
            yield path.read_text("utf-8-sig", errors="replace")


def suggestion(project: Project) -> str:
    """What to tell a user who has listed nothing, if some files seem to hold prompts."""
    rules = _Rules(project)
    likely = (
        file.name
        for file in rules.among(own_files(project, rules.read_by_episodes))
        if file.descriptions_only
        or passages.kind_of(file.name) in passages.TEXT_KINDS
        or _SPEAKS_TO_A_MODEL.search(file.text)
    )
    found = list(islice(likely, MAX_FILES))
    if not (
        names := list(islice((n for n in found if not is_private(project.root, n)), SUGGESTED))
    ):
        return f"{found[0]} cannot get edits. {KEEP_OUT}" if found else ""
    model = "" if project.config.models.research else " Add [models.research] too, to write them."
    setting = f"editable = {json.dumps(names, ensure_ascii=False)}"
    return f"For edits to your own prompts, add this under [candidates]: {setting}.{model}"


def _matching(root: Path, pattern: str) -> Iterator[Path]:
    with suppress(ValueError):  # It is no pattern.
        for match in sorted(root.glob(pattern)):
            yield from _files_in(match)


def _files_in(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for folder, folders, names in os.walk(top):
        is_environment = "pyvenv.cfg" in names
        folders[:] = [] if is_environment else sorted(set(folders) - _NOT_THE_USERS)
        yield from (Path(folder, name) for name in sorted(names) if not is_environment)


class _Rules:
    def __init__(self, project: Project) -> None:
        self._root, self._config = project.root, project.config.environment
        agent = project.config.agent
        self._for_agent = AgentProcess(project, agent).mounts if agent else {}
        self._has_runner = project.config.runner is not None
        self._for_environment = environment_files(project)
        self._ours = [CONFIG, project.config.git.harness, *project.config.candidates.files]
        self.read_by_episodes = {*self._for_agent.values(), *self._for_environment.values()}

    def among(self, paths: Iterable[Path]) -> Iterator[EditableFile]:
        for path in paths:
            with suppress(InputError):
                yield self.require(path)

    def require(self, path: Path) -> EditableFile:
        """Raises InputError, with the reason that it cannot be edited."""
        real, config = path.resolve(), self._config
        if not real.is_relative_to(self._root):
            raise InputError("It is a link that leads out of the project. Name the file itself.")
        name = str(real.relative_to(self._root))
        if self._is_among(
            real,
            (config.tasks or "").partition("@")[0],
            config.recorded,
            config.labels,
            *self._ours,
        ):
            raise InputError("An edit may not change the tasks, the settings or a module.")
        if passages.kind_of(name) not in passages.KINDS:
            raise InputError(
                "An edit could change code in such a file. Move its text into one that ends in "
                f"{', '.join(passages.KINDS)}."
            )
        self._require_prompt(real)
        read_text(real, MAX_BYTES)
        is_tools = self._is_among(real, config.tools)
        file = EditableFile(name=name, text=file_text(real), descriptions_only=is_tools)
        try:
            if any(passage.is_prose for passage in file.reading().passages):
                return file
        except ValueError as error:
            raise InputError(f"It does not parse: {error}. Fix that first.") from None
        raise InputError("It holds no prompt or description. Remove it from the list.")

    def _require_prompt(self, real: Path) -> None:
        """Refuses a file that the grader may use, and one that no episode reads."""
        config = self._config
        graders = config.grader if isinstance(config.grader, list) else [config.grader]
        code = [name.partition(":")[0] for name in (*graders, config.use or "")]
        is_prompt = self._is_among(real, config.system_file, config.tools) or (
            (config.use or self._has_runner) and passages.kind_of(real.name) in passages.TEXT_KINDS
        )
        for_environment = places(real, self._for_environment)
        is_graders = for_environment or self._is_among(real, *config.mounts)
        if self._is_among(real, *code) or (is_graders and not is_prompt):
            raise InputError(
                "The grader or the environment may depend on it, so no edit may change it. Move "
                "the prompt into a text file of its own."
            )
        if not for_environment and not places(real, self._for_agent):
            where = "[agent] files" if self._for_agent else "[environment] system_file or files"
            raise InputError(f"No episode reads it. Name it in {where}.")

    def _is_among(self, real: Path, *names: str | None) -> bool:
        return any(real.is_relative_to((self._root / name).resolve()) for name in names if name)
