"""The settings in papergraft.toml."""

import re
import shlex
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from papergraft import plugins
from papergraft.harness import Profile
from papergraft.harness.bundle import MAIN_ROLE, MAX_CHAIN
from papergraft.harness.contracts import Slot
from papergraft.sandbox.environments import registry

CONFIG = "papergraft.toml"
FORMAT = 1
BUILTIN = "builtin"


class Published(NamedTuple):
    """A model that Papergraft downloads and serves by name."""

    repository: str
    size: str  # In parameters.
    download: str
    calls_tools: bool = False  # Through its own chat template.
    weights: tuple[str, ...] = ("model.safetensors",)


_SMALLEST = Published("HuggingFaceTB/SmolLM2-135M-Instruct", "135M", "270 MB")
LOCAL_MODELS = {
    BUILTIN: _SMALLEST,
    "granite-4.0-350m": Published("ibm-granite/granite-4.0-350m", "350M", "705 MB", True),
    # Its chat template leaves earlier calls out of a conversation, so it writes them as text.
    "granite-3.3-2b": Published(
        "ibm-granite/granite-3.3-2b-instruct",
        "2.5B",
        "5.1 GB",
        weights=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    ),
    "smollm2-135m": _SMALLEST,
    "smollm2-360m": Published("HuggingFaceTB/SmolLM2-360M-Instruct", "360M", "725 MB"),
    "smollm2-1.7b": Published("HuggingFaceTB/SmolLM2-1.7B-Instruct", "1.7B", "3.4 GB"),
}
BUILTIN_MODEL = {"name": BUILTIN, "request": {"temperature": 0, "max_tokens": 32}}
CATALOGUE = "catalogue"
ARXIV = "arxiv"

GRADERS = '"exact", "text", "judge", a function such as "grade.py:grade", or a command as a list'

Role = str  # A section of [models] or of [roles].
ENVIRONMENT_ROLES: tuple[Role, ...] = ("simulator", "judge")
HELPER_ROLES: tuple[Role, ...] = (*ENVIRONMENT_ROLES, "corrector")  # An episode may call these.
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Seconds = Positive
Retries = Annotated[int, Field(ge=0, le=20)]
Address = Annotated[str, Field(pattern=r"^https?://[^\s/]")]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]
KEY_MARK = "{key}"  # In a header, it stands for the key that `api_key_env` names.
Command = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(lambda typed: shlex.split(typed) if isinstance(typed, str) else typed),
]


class Record(BaseModel):
    """Frozen, validated data."""

    # Each sandbox imports many records and uses few, so their validators are built on first use.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ModelConfig(Record):
    name: str  # With no base_url: one of LOCAL_MODELS, or the path of a GGUF file.
    adapter: str | None = None  # For a local model: the path of a LoRA adapter, as GGUF.
    base_url: Address | None = None
    api: Literal["chat", "responses", "messages"] = "chat"
    api_key_env: str | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    dialect: Literal["native", "text", "code"] | None = None
    grammar: bool | None = None
    probabilities: bool | None = None
    context_tokens: Annotated[int, Field(ge=256)] | None = None
    request: dict[str, Any] = {}  # Fields added to every request, such as temperature.
    other_names: list[str] = []  # Each is a role of the agent's, at this endpoint and prices.
    input_price: Annotated[float, Field(ge=0)] = 0  # For a million tokens.
    output_price: Annotated[float, Field(ge=0)] = 0
    # For input that is read from the provider's cache, and for input that is written to it.
    cached_input_price: Annotated[float, Field(ge=0)] | None = None
    cache_write_price: Annotated[float, Field(ge=0)] | None = None
    timeout_seconds: Seconds = 300
    retries: Retries = 4

    @model_validator(mode="before")
    @classmethod
    def _skip_check_usage(cls, given: Any) -> Any:
        """Stored configs may have this setting, which no longer does anything."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if name != "check_usage"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.local and not self.published and not self.name.lower().endswith(".gguf"):
            raise ValueError(
                f"set base_url, or name a .gguf file or one of {', '.join(LOCAL_MODELS)}"
            )
        if self.adapter and not self.local:
            raise ValueError("an adapter goes with a local model; load it in your own server")
        if self.probabilities and self.api != "chat":
            raise ValueError('probabilities come only through api = "chat"; remove one of the two')
        ours = {"model", "messages", "input", "tools", "stream", "n"}
        if owned := sorted(self.request.keys() & ours):
            raise ValueError(f"remove {owned[0]} from request, as Papergraft sets it")
        if not self.api_key_env and any(KEY_MARK in value for value in self.headers.values()):
            raise ValueError(f"a header has {KEY_MARK}, so set api_key_env")
        if self.base_url and re.match(r"\w+://[^/?#]*@", self.base_url):
            raise ValueError("take the password out of base_url, and use api_key_env or headers")
        return self

    @property
    def local(self) -> bool:
        return self.base_url is None

    @property
    def published(self) -> Published | None:
        """For a model that we download. It may also be named as its repository is."""
        by_repository = {each.repository.lower(): each for each in LOCAL_MODELS.values()}
        name = self.name.lower()
        found = by_repository.get(name) or LOCAL_MODELS.get(name.removesuffix("-instruct"))
        return found if self.local else None

    @property
    def deterministic(self) -> bool:
        """Hosted models vary even at temperature 0."""
        return self.local and self.request.get("temperature") == 0

    @property
    def window(self) -> int:
        return self.context_tokens or (4096 if self.local else 128_000)

    def profile(self, max_calls: int) -> Profile:
        calls_tools = self.published.calls_tools if self.published else not self.local
        return Profile(
            dialect=self.dialect or ("native" if calls_tools else "text"),
            grammar=self.local if self.grammar is None else self.grammar,
            context_chars=self.window * 3,
            max_calls=max_calls,
            probabilities=self.local if self.probabilities is None else self.probabilities,
        )


class Models(Record):
    task: ModelConfig
    research: ModelConfig | None = None
    coding: ModelConfig | None = None
    simulator: ModelConfig | None = None
    judge: ModelConfig | None = None
    corrector: ModelConfig | None = None


class Access(Record):
    """What a user's own code may reach from its sandbox."""

    files: list[str] = []  # Editing one makes results stale.
    mounts: list[str] = []  # Dependencies and large data, which are known by size and time.
    env: dict[str, str] = {}
    pass_env: list[str] = []
    network: bool = False


class EnvironmentConfig(Access):
    use: str | None = None
    settings: dict[str, Any] = {}
    python: str | None = None
    tasks: str | None = None
    data: list[str] = []  # For an environment that reads a data set.
    grader: (
        Annotated[str, Field(pattern=r"^(exact|text|judge|.+\.py:\w+)$")]
        | Annotated[list[str], Field(min_length=1)]
    ) = "exact"
    rubric: str = ""
    test: Command | None = None  # It grades by its exit status, in a copy of the workspace.
    test_files: str | None = None  # A folder of files that only `test` sees.
    tools: Annotated[str, Field(pattern=r"\.(py|json)$")] | None = None
    mcp: Annotated[Address | Command, Field(union_mode="left_to_right")] | None = None
    recorded: str | None = None  # Logged episodes, for replaying tools and for labels.
    labels: str | None = None
    system: str = ""
    system_file: str | None = None

    @property
    def about(self) -> registry.About | None:
        return registry.about(self.use)

    @property
    def replays(self) -> bool:
        return bool(self.tools and self.tools.endswith(".json"))

    @field_validator("use")
    @classmethod
    def _check_use(cls, use: str | None) -> str | None:
        if (
            use is not None
            and use not in registry.BUILT_IN
            and not re.fullmatch(r".+\.py:\w+", use)
        ):
            names = ", ".join(f'"{name}"' for name in registry.BUILT_IN)
            raise ValueError(f'use {names}, or a class such as "shop.py:Shop"')
        return use

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.use is None) == (self.tasks is None):
            raise ValueError('set either tasks, such as "tasks.csv", or use, but not both')
        for_tasks = (
            "rubric",
            "test",
            "tools",
            "mcp",
            "recorded",
            "labels",
            "system",
            "system_file",
        )
        given = ["grader"] * (self.grader != "exact") + [n for n in for_tasks if getattr(self, n)]
        if self.use and given:
            raise ValueError(f"{given[0]} goes with tasks, not with use")
        if (self.tools and self.mcp) or (self.system and self.system_file):
            raise ValueError("set only one of tools and mcp, and one of system and system_file")
        if self.test and self.grader != "exact":
            raise ValueError("set only one of grader and test")
        if self.test_files and not self.test:
            raise ValueError("test_files goes with test, the command that runs them")
        if self.replays and not self.recorded:
            raise ValueError("tools in a .json file are replayed, so set recorded")
        if isinstance(self.mcp, str) and not self.network:
            raise ValueError("an MCP server at an address needs network = true")
        if self.labels and self.grader != "judge":
            raise ValueError('labels measure a judge, so they go with grader = "judge"')
        if bool(self.about and self.about.read_data) != bool(self.data):
            readers = (f'"{name}"' for name in registry.data_readers())
            raise ValueError(f"data, a list of folders, goes with use = {' or '.join(readers)}")
        if self.tasks and self.settings:
            raise ValueError("settings go with use, not with tasks")
        if self.about and self.about.is_benchmark and not self.python:
            raise ValueError(f"set python, as `papergraft init {self.use}` does")
        return self


class AgentCommand(Access):
    """The user's own agent, which is run once for each episode."""

    command: Command
    setup: Command | None = None  # It runs before each episode, in a sandbox of its own.
    workspace: str | None = None  # A folder, of which each episode gets a private copy.
    conversation: bool = False  # It reads each turn as a line of JSON, and answers with one.
    seconds: Seconds = 300
    memory_mb: Annotated[int, Field(ge=64)] = 4096

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any("{input}" in word and word != "{input}" for word in self.command):
            raise ValueError("{input} must be a whole argument, so that no task can run as code")
        return self


class RunnerConfig(Record):
    """Another program that runs and scores the tasks."""

    name: Literal["inspect", "promptfoo", "harbor"]
    command: Command | None = None  # The program, and any options of yours for every run.
    seconds: Seconds = 3600  # For one task, without waits for the model.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command and self.command[1:] and not self.command[1].startswith("-"):
            raise ValueError(
                "command takes the installed program's own path and then options, with no "
                'launcher such as "npx" or "uv run"'
            )
        return self


class Splits(Record):
    evolve: Share = 0.3
    search: Share = 0.3
    confirm: Share = 0.4
    test: Share = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if abs(self.evolve + self.search + self.confirm + self.test - 1) > 1e-6:
            raise ValueError("evolve, search, confirm and test must add up to 1")
        return self


class AuditConfig(Record):
    failures: Count = 100  # The most that the research model diagnoses.
    judged: Count = 200  # The most logged episodes without a reward that the judge scores.


class Papers(Record):
    source: str = ARXIV
    since: date | None = None  # By first submission. Both days are included.
    until: date | None = None
    retrieve: Annotated[int, Field(ge=1, le=1000)] = 40
    choose: Count = 4
    remember: bool = True  # Whether a sweep passes over the papers that earlier ones considered.
    overlap_days: Annotated[int, Field(ge=0, le=365)] = 14  # arXiv lists some papers late.
    only: str | None = None  # One paper to try, with no other candidates.
    slot: Slot | None = None
    repository_hosts: list[str] = ["github.com", "gitlab.com", "codeberg.org"]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is after until; swap them")
        if self.slot and not self.only:
            raise ValueError("a slot goes with one paper to try; name it with --paper")
        return self

    def admits(self, first: date, last: date) -> bool:
        """Whether a paper first submitted between these two days can be in the window."""
        return (self.since or date.min) <= last and first <= (self.until or date.max)


class Arxiv(Record):
    url: Address = "https://export.arxiv.org"
    categories: list[Annotated[str, Field(pattern=r"^[A-Za-z.-]+$")]] = [
        "cs.AI",
        "cs.CL",
        "cs.IR",
        "cs.LG",
    ]
    per_phrase: Annotated[int, Field(ge=1, le=2000)] = 50
    interval_seconds: Annotated[float, Field(ge=0)] = 3.2
    timeout_seconds: Seconds = 60
    retries: Retries = 5

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "arxiv.org" in self.url.lower() and self.interval_seconds < 3:
            raise ValueError("arXiv's terms need an interval_seconds of at least 3")
        return self


class Coder(Record):
    """A command-line coding agent."""

    command: Annotated[list[str], Field(min_length=1)]
    mounts: list[str] = []
    env: dict[str, str] = {}
    seconds: Seconds = 2400
    memory_mb: Annotated[int, Field(ge=64)] = 4096


class Implement(Record):
    repairs: Annotated[int, Field(ge=0, le=20)] = 3
    tokens: Count = 500_000  # For one module.
    paper_chars: Annotated[int, Field(ge=2000)] = 70_000
    traces: bool | list[Slot] = True
    agent: Coder | None = None
    approval: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.approval and self.agent:
            raise ValueError("a coding agent runs its own code, so remove either agent or approval")
        return self


class Candidates(Record):
    library: bool | list[str] = True
    files: list[str] = []
    editable: list[str] = []  # The user's own prompts and descriptions: files, folders or patterns.
    settings: dict[str, dict[str, Any]] = {}  # By module.
    reconsider: list[str] = []  # Modules to try again, although they were declined.


class Search(Record):
    strategy: Literal["adaptive", "published"] = "adaptive"
    generations: Annotated[int, Field(ge=1, le=10)] = 1
    trials: Count = 3  # For each task and harness, in the published strategy.
    episodes: Annotated[int, Field(ge=20)] | None = None
    rounds: Annotated[int, Field(ge=1, le=100)] = 16
    chain: Annotated[int, Field(ge=1, le=MAX_CHAIN)] = MAX_CHAIN


class Metric(Record):
    """A secondary metric that may not get clearly worse, or with a `margin`, that much worse."""

    margin: Positive | None = None
    better: Literal["higher", "lower"] = "higher"
    range: tuple[float, float] = (0, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("write range as [lowest, highest]")
        return self

    def badness(self, value: float) -> float:
        """How far a value is from the best, as a share of the range."""
        least, most = self.range
        return (value - least if self.better == "lower" else most - value) / (most - least)


class Cheaper(Record):
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.05  # The loss of reward to rule out.
    saving: Annotated[float, Field(gt=0, lt=1)] = 0.2


class Gate(Record):
    alpha: Annotated[float, Field(gt=0, le=0.25)] = 0.05
    trials: Count | None = None
    objective: str | None = None  # A metric to raise, in place of the reward.
    max_trade: Share = 0.1
    min_gain: Share = 0
    guard_tasks: list[str] = []
    max_cost: Positive | None = None
    max_cost_ratio: Positive | None = None
    max_seconds: Positive | None = None
    max_seconds_ratio: Positive | None = None
    metrics: dict[str, Metric] = {}
    cheaper: Cheaper | None = None
    contributions: bool = True

    def level(self, alpha: float) -> float:
        """For one claim. Where either of two can promote, each gets half of the error rate."""
        return alpha / 2 if self.cheaper else alpha


class Budget(Record):
    """The plan is made to fit, and all but `episodes` are also hard caps."""

    episodes: Count | None = None
    tokens: Count | None = None
    cost: Positive | None = None
    seconds: Seconds | None = None


class Limits(Record):
    """What one episode may use."""

    steps: Count = 30
    calls_per_step: Count = 6
    step_seconds: Seconds = 20
    memory_mb: Annotated[int, Field(ge=64)] = 512


class Fit(Record):
    seconds: Seconds = 120
    rollouts: Annotated[int, Field(ge=0)] = 20
    forks: Annotated[int, Field(ge=0)] = 500  # Only where a study lets a module fork.
    embeddings: Annotated[int, Field(ge=0)] = 2000


class Git(Record):
    base: str = "main"
    remote: str = "origin"
    harness: str = "harness"
    push: bool | None = None  # By default, only where a pull request can be opened.
    push_artifacts: bool = False


class GitHub(Record):
    api_url: Address | None = None
    repository: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    token_env: str = "GITHUB_TOKEN"


class Schedule(Record):
    cron: str = "0 3 1 * *"
    timezone: str = "UTC"


class Canary(Record):
    keep: Annotated[int, Field(ge=0)] = 1000  # Conversations whose text is kept, for the audit.
    judged: Share = 0  # The share of those without a reward that the judge scores.
    idle_seconds: Seconds = 300  # After so long, a conversation has ended and may be judged.


class Cluster(Record):
    address: Annotated[str, Field(pattern=r"^(tcp|tls)://\S+:\d+$")]
    wait_seconds: Seconds = 60  # For the scheduler, and for a worker.


class Config(Record):
    """The core's sections. `project.validated` adds the studies'."""

    format: Literal[1]
    seed: int = 0
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    models: Models
    roles: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,39}$")], ModelConfig] = {}
    environment: EnvironmentConfig
    agent: AgentCommand | None = None
    runner: RunnerConfig | None = None
    splits: Splits = Splits()
    prompts: str | None = None
    audit: AuditConfig = AuditConfig()
    papers: Papers = Papers()
    arxiv: Arxiv = Arxiv()
    implement: Implement = Implement()
    candidates: Candidates = Candidates()
    search: Search = Search()
    gate: Gate = Gate()
    limits: Limits = Limits()
    fit: Fit = Fit()
    budget: Budget = Budget()
    git: Git = Git()
    github: GitHub = GitHub()
    schedule: Schedule = Schedule()
    canary: Canary = Canary()
    cluster: Cluster | None = None

    @property
    def has_own_loop(self) -> bool:
        """Whether a program of the user's asks for each step, as it would of the proxy."""
        return bool(self.agent or self.runner)

    @property
    def agent_models(self) -> dict[Role, ModelConfig]:
        """The models that the agent itself calls, with the task model first."""
        task, found = self.models.task, {MAIN_ROLE: self.models.task}
        for name in (name for name in task.other_names if name != task.name):
            own = {"request": {}, "dialect": "native", "name": task.name if task.local else name}
            role = f"{name} model" if name in Models.model_fields else name
            found[role] = task.model_copy(update=own)
        return found | self.roles

    @property
    def episode_models(self) -> dict[Role, ModelConfig]:
        helpers = {role: model for role, model in self.models if model and role in HELPER_ROLES}
        return self.agent_models | helpers

    @property
    def all_models(self) -> dict[Role, ModelConfig]:
        return {role: model for role, model in self.models if model} | self.agent_models

    def section_of(self, role: Role) -> str:
        """Where a role's model is set."""
        if role in self.roles:
            return f"roles.{role}"
        return f"models.{role if role in Models.model_fields else MAIN_ROLE}"

    @property
    def profile(self) -> Profile:
        return self.profile_of(MAIN_ROLE)

    def profile_of(self, role: Role) -> Profile:
        profile = self.agent_models[role].profile(self.limits.calls_per_step)
        return replace(profile, corrector=self.models.corrector is not None)

    @property
    def deterministic(self) -> bool:
        """Whether every model in an episode always gives the same reply."""
        return all(model.deterministic for model in self.episode_models.values())

    def study_sections(self, affecting: str) -> dict[str, Any]:
        """Those of the studies' sections that are set and affect this, as JSON."""
        sections = plugins.SECTIONS.merged()
        names = {name for name, section in sections.items() if section.affects == affecting}
        return self.model_dump(mode="json", include=names, exclude_none=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        task = self.models.task
        if (self.budget.cost or self.gate.max_cost) and not (task.input_price or task.output_price):
            raise ValueError("a limit on cost needs input_price and output_price in [models.task]")
        unpriced = [
            self.section_of(role)
            for role, model in self.all_models.items()
            if not (model.local or "input_price" in model.model_fields_set)
        ]
        if self.budget.cost and unpriced:
            raise ValueError(f"a cap on cost needs prices in [{unpriced[0]}], even if 0")
        if taken := sorted(self.roles.keys() & Models.model_fields.keys()):
            raise ValueError(f"[roles.{taken[0]}] has the name of one of [models]; rename it")
        if any(model.other_names for model in self.roles.values()):
            raise ValueError("other_names goes in [models.task]; add a role for each such model")
        if self.papers.only and not self.models.coding:
            raise ValueError("trying a paper needs [models.coding]")
        if self.canary.judged and not (self.models.judge and self.canary.keep):
            raise ValueError("[canary] judged needs [models.judge], and keep above 0")
        if self.candidates.editable and not self.models.research:
            raise ValueError("[candidates] editable needs [models.research], to write the edits")
        environment = self.environment
        if self.agent and (environment.use or environment.system or environment.system_file):
            raise ValueError(
                "[agent] has its own loop and prompt, so [environment] must have tasks, and no "
                "use or system"
            )
        given = environment.model_dump(exclude_defaults=True).keys() - {"tasks", "files", "env"}
        if self.runner and (self.agent or given):
            raise ValueError(
                "[runner] has its own agent and scorer, so remove [agent], and give [environment] "
                "only tasks, files and env"
            )
        if self.cluster and (self.runner or (self.agent and self.agent.workspace)):
            raise ValueError(
                "a runner's tasks and workspaces stay on this machine; remove [cluster]"
            )
        if environment.test and not self.agent:
            raise ValueError("[environment] test grades what [agent] command leaves, so set that")
        setting = environment.about.steps_setting if environment.about else ""
        if (
            isinstance(steps := environment.settings.get(setting), int)
            and steps > self.limits.steps
        ):
            raise ValueError(f"raise [limits] steps to {steps}, the {environment.use}'s {setting}")
        if environment.grader == "judge" and not self.models.judge:
            raise ValueError('grader = "judge" needs [models.judge]')
        return self
