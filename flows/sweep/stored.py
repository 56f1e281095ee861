"""The records of a sweep that reports and later sweeps read, each with its name in the ledger."""

from datetime import date
from typing import Generic, NamedTuple, TypeVar

from papergraft.config import Record
from papergraft.flows.git.status import ProposedBranch
from papergraft.flows.stages.brief import ResearchBrief
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.records import Attempt, WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.s7_promote.contributions import Contributions
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.sandbox.episodes.results import Result

T = TypeVar("T")


class Key(NamedTuple, Generic[T]):
    """The first two arguments of a `Store`'s methods. A name that was released never changes."""

    name: str
    kind: type[T]


class Origin(Record):
    """What the sweep started from."""

    base_branch: str
    folder: str
    model: str
    papers: str
    seed: int
    champion: str
    champion_modules: dict[str, str]  # Gene id to module name.
    tasks: dict[str, int]
    unseen: str | None  # A kind of task that only the confirm split has.
    research: str
    coding: str
    setting: dict[str, str]  # A hash of each thing that the champion's scores depend on.


class SweepMemory(Record):
    """What the sweep knows of earlier ones. It is stored first, so resuming changes nothing."""

    since: date | None = None  # The first day that arXiv is searched for.
    floor: date | None = None  # [papers] since, as it was.
    covers: date | None = None  # The last day of arXiv that this sweep answers for.
    seen: list[str] = []  # Papers that earlier sweeps considered.
    tried: list[str] = []  # Papers that they wrote a module from, or tried to.
    carried: list[Attempt] = []
    carried_edits: list[WrittenEdit] = []
    declined: list[str] = []  # Hashes of modules' sources, and of edits.
    proposed: dict[str, int] = {}  # The sweep that proposed each design, unless it was merged.
    unconfirmed: Unconfirmed | None = None  # As the last sweep left it.
    notices: list[str] = []
    other_code: str = ""  # The notice, if any, that the agent that ran is not the base branch's.


class Seen(Record):
    """What the sweep could learn from, by the marks of each task and production conversation."""

    studied: list[str]
    search: list[str]


ORIGIN = Key("origin", Origin)
MEMORY = Key("memory", SweepMemory)
SEEN = Key("seen", Seen)
AUDIT = Key("audit", Audit)
LITERATURE = Key("literature", Literature)
TOPICS = Key("topics", Topics)
IMPLEMENT = Key("implement", Shortlist)
CHECKS = Key("checks", Checks)
CROSSOVER = Key("crossover", Search)
EXAMPLES = Key("examples", list[list[Result]])
PROMOTE = Key("promote", Decision)
WEIGHED = Key("weighed", Unconfirmed)  # An earlier sweep's change, with this one's evidence.
UNCONFIRMED = Key("unconfirmed", Unconfirmed)  # That or its successor, as this sweep leaves it.
CONTRIBUTIONS = Key("contributions", Contributions)
BRIEF = Key("brief", ResearchBrief)
BRANCH = Key("branch", str)
PROPOSAL = Key("proposal", ProposedBranch)
