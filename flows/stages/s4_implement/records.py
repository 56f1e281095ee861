"""An order for one module, and what became of it."""

from typing import Literal

from papergraft.config import Record
from papergraft.flows.papers.reading.document import Document, Repository
from papergraft.flows.prompting.questions import Voice
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.flows.stages.s5_checks.edits import EditSubject, Removal
from papergraft.flows.stages.s5_checks.stage import Finding
from papergraft.harness.bundle import MAIN_ROLE, Edit, Entry, digest, in_role
from papergraft.harness.contracts import Slot
from papergraft.helpers.text import counted
from papergraft.sandbox.hosts.stage import Service

from .trials import DraftTrial, Outcome


class Order(Record):
    """What a module's coder may not choose."""

    name: str
    slot: Slot
    origin: Literal["paper", "traces"]
    paper_id: str = ""
    paper_title: str = ""
    role: str = MAIN_ROLE  # This one is its entry's, and is not on the card.


class Materials(Record):
    order: Order
    slot: SlotNote
    model: str  # The task model, in words.
    gaps: list[Gap]
    current: list[str]  # The sources of the champion's modules in this slot.
    paper: Document | None = None
    repository: Repository | None = None
    failures: list[str] = []  # Episodes, without their people.
    signs: list[str] = []  # Of failure, which the audit saw in them.
    aim: int | None = None  # The place of the gap to mend.
    shows_coder: bool = False  # Whether the coding model may see episodes.
    trials: bool = False
    research: Voice
    coding: Voice
    paper_chars: int
    repairs: int
    agent: bool


class Attempt(Record):
    """A module that a model was asked to write, and how that went."""

    order: Order
    status: Literal["passed", "failed", "not applicable", "dropped"]
    reason: str = ""
    aim: int | None = None  # The place of the gap that it was written for, in that sweep.
    blueprint: str = ""
    properties: list[str] = []
    source: str = ""
    tries: list[list[Finding]] = []  # What the checks and the review found in each version.
    trials: list[Outcome] = []  # Of each draft.
    trial: Outcome | None = None  # Of the draft that was kept.
    concerns: list[str] = []  # The reviewing model's.
    flags: list[str] = []  # Passages of the paper or repository that address the model.
    abstract_only: str = ""  # Why there was no full text.
    repository: Repository | None = None
    files_read: list[str] = []
    tokens: int = 0
    cost: float = 0.0
    carried_from: int | None = None  # The earlier sweep that wrote it.

    @property
    def name(self) -> str:
        return in_role(self.order.name, self.order.role)

    @property
    def entry(self) -> Entry:
        return Entry(self.source, role=self.order.role)

    @property
    def id(self) -> str:
        return digest(self.source)

    @property
    def outcome(self) -> str:
        """How it went, in words that quote nothing and so are safe to publish."""
        repairs = len(self.tries) - 1
        if self.status == "dropped":
            return f"helped in none of its {counted(len(self.trials), 'trial')}"
        if self.trial:
            return (
                f"passed, and on evolve tasks it fixed {self.trial.fixed} of "
                f"{self.trial.failures} failures and broke {self.trial.broke} of "
                f"{self.trial.successes} successes"
            )
        if self.status == "passed":
            return f"passed after {counted(repairs, 'repair')}" if repairs else "passed"
        if self.tries:
            return f"failed the {self.tries[-1][0].check} check after {len(self.tries)} tries"
        return "got no usable blueprint" if self.status == "failed" else "does not fit the slot"


class WrittenEdit(Record):
    name: str
    edit: Edit
    reason: str
    # Each sentence that it removes or weakens. None if its writer was never asked for them.
    removes: list[Removal] | None = None
    paper_id: str = ""
    paper_title: str = ""
    carried_from: int | None = None  # The earlier sweep that wrote it.

    @property
    def id(self) -> str:
        return self.edit.id

    @property
    def subject(self) -> EditSubject:
        return EditSubject(edit=self.edit, reason=self.reason, removes=self.removes or [])


# What a model writes. Each kind has a `name` in its sweep, an `id` that is the hash of its text,
# and `carried_from`.
Change = Attempt | WrittenEdit


class CoderJob(Record):
    task: str
    source: str  # The last version, if there is one.


class CoderResult(Record):
    source: str
    problem: str  # Why the source is empty, if it is.


RUN_CODER = Service("coder", CoderJob, CoderResult)
CHECK = Service("check", str, list[Finding])
TRY_MODULE = Service("try module", str, DraftTrial)
READ_FILE = Service("file", str, str)  # From the paper's repository.
HAS_BUDGET = Service("budget", type(None), bool)
