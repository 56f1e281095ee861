"""Writing edits to the user's own text, several in each draft."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, count

from pydantic import BaseModel, Field

from papergraft.config import Record
from papergraft.flows.candidates.editable import EditableFile
from papergraft.flows.papers.pool import Paper
from papergraft.flows.prompting.questions import (
    RESEARCH,
    Asker,
    Invalid,
    Question,
    Unusable,
    Voice,
    parsed,
    required,
)
from papergraft.flows.stages.s5_checks.edits import (
    FIND_LEAKS,
    MAX_ADDED_CHARS,
    Removal,
    edit_problems,
    removals,
)
from papergraft.harness.bundle import Edit, digest
from papergraft.sandbox.edits.passages import as_meant
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .records import WrittenEdit
from .trials import DraftTrial, drafted, helpful

EDITS = 4  # In one reply, and of all the drafts, to go on to the search.
TRIED_EPISODES = 8


class Tried(Record):
    """An edit of an earlier draft or generation."""

    edit: Edit
    outcome: str
    episodes: list[str] = []


TRY_EDITS = Service("try edits", list[Edit], list[DraftTrial])


class Inputs(Record):
    generation: int
    files: dict[str, EditableFile]
    model: str  # The task model, in words.
    solved: float  # The share of evolve tasks.
    causes: list[str]
    episodes: list[str]  # Without the people in them.
    papers: list[Paper]
    tried: list[Tried]
    trials: bool  # False if no evolve task has failed.
    voice: Voice


class Written(Record):
    edits: list[WrittenEdit]  # With those that never passed, for the checks to report.


class _Named(BaseModel):
    sentence: str
    why: str = Field(pattern=r"\w", max_length=600)


class _Proposal(BaseModel):
    file: str
    old: str | None = None
    new: str
    reason: str = Field(min_length=1, max_length=600)
    removes: list[_Named] | None = None
    paper: str | None = None


class _Proposals(BaseModel):
    edits: list[_Proposal] = Field(max_length=4 * EDITS)


class _Replies:
    """The edits for one group of files, over all of the model's tries."""

    def __init__(self, inputs: Inputs, ask: Ask) -> None:
        self._inputs, self._ask = inputs, ask
        self.passed: dict[Edit, WrittenEdit] = {}
        self.failed: list[WrittenEdit] = []

    def take(self, reply: str) -> None:
        proposals = parsed(reply, _Proposals).edits
        self.failed, faults = [], []
        for number, written in enumerate(map(self._written, proposals), 1):
            if problems := list(edit_problems(written.subject, self._inputs.files, self._ask)):
                self.failed.append(written)
                faults += [f"Edit {number}: {problem}" for _, problem in problems]
            elif len(self.passed) < EDITS:
                self.passed.setdefault(written.edit, written)
        if faults and len(self.passed) < EDITS:
            raise Invalid("\n".join(["some edits failed a check", *faults]))

    def _written(self, proposal: _Proposal) -> WrittenEdit:
        file = self._inputs.files.get(proposal.file)
        text, old, new = file.text if file else "", proposal.old or "", proposal.new
        if file:
            old, new = file.unmasked(old), file.unmasked(new)
        if not old:
            old, new = text, new.rstrip("\n") + "\n" * text.endswith("\n")
        # The model is shown plain line feeds.
        old, new = as_meant(proposal.file, *(e.replace("\r\n", "\n") for e in (text, old, new)))
        if "\r\n" in text:
            old, new = (each.replace("\n", "\r\n") for each in (old, new))
        if not proposal.old:  # Its lines may not all end alike.
            old = text
        paper = next((each for each in self._inputs.papers if each.id == proposal.paper), None)
        edit = Edit(proposal.file, digest(text), old, new)
        named = [Removal(**each.model_dump()) for each in proposal.removes or ()]
        return WrittenEdit(
            name="",
            edit=edit,
            reason=proposal.reason,
            removes=removals(edit, file, named) if file else [],
            paper_id=paper.id if paper else "",
            paper_title=paper.title if paper else "",
        )


def run(inputs: Inputs, ask: Ask) -> Written:
    """The edits that did best in their trials, and those of the last draft that failed a check."""
    asker, numbers = Asker(inputs.voice, ask), count(1)
    written: dict[Edit, WrittenEdit] = {}
    failed: list[WrittenEdit] = []

    def write(trials: dict[Edit, DraftTrial]) -> list[Edit]:
        tried = [
            Tried(edit=edit, outcome=str(trial.outcome), episodes=trial.episodes[:TRIED_EPISODES])
            for edit, trial in trials.items()
        ]
        passed, failed[:] = _draft(inputs, ask, asker, next(numbers), tried)
        written.update((each.edit, each) for each in passed if each.edit not in written)
        return [each.edit for each in passed]

    if inputs.trials:
        chosen = helpful(drafted(write, partial(TRY_EDITS.ask, ask)))[:EDITS]
    else:
        chosen = write({})
    return Written(edits=[*(written[edit] for edit in written if edit in chosen), *failed])


def _draft(
    inputs: Inputs, ask: Ask, asker: Asker, number: int, tried: list[Tried]
) -> tuple[list[WrittenEdit], list[WrittenEdit]]:
    """One request for each group of files. Returns the edits that passed, and those that failed."""
    questions, replies = [], []
    files = inputs.files
    shown = {name: file.masked(file.text) for name, file in files.items()}
    for names in _groups(shown, asker.chars // 3):
        replies.append(_Replies(inputs, ask))
        ours = [each for each in (*inputs.tried, *tried) if each.edit.file in names]
        values = {
            **dict(inputs),
            "files": [(files[name], shown[name]) for name in names],
            "tried": _latest([_masked(t, files[t.edit.file]) for t in ours], asker.chars // 3),
            "count": EDITS,
            "most": MAX_ADDED_CHARS,
        }
        subject = f"generation {inputs.generation}, draft {number}, part {len(replies)}"
        questions.append(Question("edit", subject, values, partial(_Replies.take, replies[-1])))
    answers: list[Unusable | None] = asker.each(questions)
    passed = [edit for each in replies for edit in each.passed.values()]
    failed = [edit for each in replies for edit in each.failed]
    if number == 1 and not passed and not failed:
        required(answers)
    return passed, failed


def _masked(tried: Tried, file: EditableFile) -> Tried:
    edit = replace(tried.edit, old=file.masked(tried.edit.old), new=file.masked(tried.edit.new))
    return tried.model_copy(update={"edit": edit})


def _latest(tried: list[Tried], chars: int) -> list[Tried]:
    """As many as there is room for."""
    sizes = accumulate(len(each.model_dump_json()) for each in reversed(tried))
    return tried[len(tried) - sum(size <= chars for size in sizes) :]


def _groups(texts: dict[str, str], chars: int) -> Iterator[list[str]]:
    """As many files as one request has room for."""
    group: list[str] = []
    for name in texts:
        if group and sum(len(texts[each]) for each in (*group, name)) > chars:
            yield group
            group = []
        group.append(name)
    yield group


STAGE = Stage("edits", run, Inputs, Written, (RESEARCH, FIND_LEAKS, TRY_EDITS))
