"""How a study plugs in. The core reaches the studies only through this file, and works without.

A study is a folder of papergraft/studies. Each hook below names a file that the folder may have,
and a name in that file. A file is imported only when one of its hooks is used. The folder may also
hold `modules/` for the library, `prompts/` for the research model, and `templates/` for `init`.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

FOLDER = Path(__file__).with_name("studies")
STUDIES = import_module("papergraft.studies").STUDIES if (FOLDER / "__init__.py").exists() else ()


class Hook(NamedTuple):
    file: str
    name: str

    def by_study(self) -> dict[str, Any]:
        """What each study that has this hook defines for it."""
        found = {}
        for study in STUDIES:
            if (FOLDER / study / f"{self.file}.py").exists():
                file = import_module(
                    f"papergraft.studies.{study}.{self.file}".removesuffix(".__init__")
                )
                if hasattr(file, self.name):
                    found[study] = getattr(file, self.name)
        return found

    def merged(self) -> dict[str, Any]:
        """For a hook that is a dict: all the studies' entries."""
        return {key: value for each in self.by_study().values() for key, value in each.items()}

    def answers(self, *given: Any) -> list[Any]:
        """For a hook that is a function: the studies' answers, but for None."""
        answers = [function(*given) for function in self.by_study().values()]
        return [answer for answer in answers if answer is not None]

    def applied(self, value: Any, *given: Any) -> Any:
        """For a hook that changes its first argument: that value, after each study's change."""
        for function in self.by_study().values():
            value = function(value, *given)
        return value


class Section(NamedTuple):
    """A section of papergraft.toml. A change to it makes what it `affects` stale."""

    kind: Any
    default: Any
    affects: Literal["episodes", "sweeps", "nothing"]


class Sign(NamedTuple):
    """A sign of failure, which the audit reads off an episode's metrics."""

    text: str
    phrases: Mapping[str, tuple[str, ...]]  # For each slot, what to search the papers for.
    label: str = ""  # For a sign that is itself a metric. The gate then vetoes a rise in it.
    shown_by: Callable[[Mapping[str, float]], bool] | None = None  # For any other sign.


COMMANDS = Hook("commands", "COMMANDS")  # A list of functions and Typer groups.
DEPLOYMENTS = Hook("deployments", "BY_DEPLOYMENT")  # Prefect flows, by name.
SECTIONS = Hook("settings", "SECTIONS")  # Sections, by name.

# Sandboxes import these two files, perhaps in a Python that has only the standard library.
ENVIRONMENTS = Hook("__init__", "ENVIRONMENTS")  # By name, the module that has its `ABOUT`.
SIGNS = Hook("__init__", "SIGNS")  # Signs, by name.
APPLIES = Hook("__init__", "applies")  # (config, tasks): whether its modules are candidates.
WRAPPED = Hook("guest", "wrapped")  # (environment, its settings): the environment to play in.

TASKS = Hook("sweeping", "changed_tasks")  # (tasks, project): the tasks to use.
GENERATIONS = Hook("sweeping", "generations")  # (project, origin): its own `Generations`.
NOTE = Hook("sweeping", "note")  # (store): a sentence for the report of that generation.
OBJECTIVE = Hook("sweeping", "objective")  # (config): the `Objective` to raise.
TRAINER = Hook("sweeping", "trainer")  # (config): a subclass of `Trainer`.
TUNED = Hook("sweeping", "tuned")  # (candidate, audit): the candidate to check and search with.
EXTRA_EPISODES = Hook("sweeping", "extra_episodes")  # (inputs): how many more to plan for.


def study_files(pattern: str) -> list[Path]:
    """What matches the pattern in any study's folder."""
    return [file for study in STUDIES for file in sorted((FOLDER / study).glob(pattern))]
