"""The checks of an edit. It may change only prose, and may carry nothing from the tasks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from papergraft.config import Record
from papergraft.flows.candidates.editable import EditableFile
from papergraft.harness.bundle import Edit
from papergraft.sandbox.edits import rules
from papergraft.sandbox.edits.applying import applied
from papergraft.sandbox.edits.passages import Reading, structure_problems
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .destinations import destinations
from .source import addressing
from .stage import MAX_FINDINGS, Checks, Finding

MAX_ADDED_CHARS, MAX_REMOVALS = 12_000, 30
# What masking puts in place of a secret, and of a phone, card or account number.
_STAND_IN = re.compile(
    r"masked-(?:secret-\d+|private-key|\d+)|(?<![\d.,])9(?:[ ().-]{0,2}0){4,}[ .-]?[1-9]\d?\b", re.I
)

# What a text holds of the user's tasks and traces, and their own files do not.
FIND_LEAKS = Service("find leaks", str, list[str])


class Removal(Record):
    """A sentence that an edit removes or weakens."""

    sentence: str
    why: str = ""


class EditSubject(Record):
    edit: Edit
    reason: str = ""  # It is published with the edit.
    removes: list[Removal] | None = []  # None for a reviewer's branch, which need not name them.


class Inputs(Record):
    edits: dict[str, EditSubject]
    files: dict[str, EditableFile]


def run(inputs: Inputs, ask: Ask) -> Checks:
    def findings(subject: EditSubject) -> list[Finding]:
        problems = islice(edit_problems(subject, inputs.files, ask), MAX_FINDINGS)
        return [Finding(check=check, message=message) for check, message in problems]

    return Checks(findings={name: findings(subject) for name, subject in inputs.edits.items()})


def edit_problems(
    subject: EditSubject, files: dict[str, EditableFile], ask: Ask
) -> Iterator[tuple[str, str]]:
    """Each check's name, and what to change. The writer reads them, so secrets are masked."""
    edit = subject.edit
    if (file := files.get(edit.file)) is None:
        yield "scope", f"That file is not editable. These are: {', '.join(files)}."
        return
    try:
        before, after = _readings(edit, file)
    except ValueError as error:
        yield "scope", file.masked(str(error))
        return
    problems = [("scope", problem) for problem in structure_problems(before, after)]
    if not problems and subject.removes is not None:
        problems += [("rules", each) for each in _unexplained(edit, file, subject.removes)]
    if before == after:
        problems.append(("effect", "It changes no text."))
    problems += [("unsafe", problem) for problem in _unsafe(edit, files, before, after)]
    published = [_text(after), subject.reason, *(each.why for each in subject.removes or ())]
    if found := FIND_LEAKS.ask(ask, "\n".join(published)):
        advice = "An edit must be general: remove them, or make up others."
        listed = ", ".join(found[:20])
        problems.append(("leak", f"These also occur in the tasks: {listed}. {advice}"))
    yield from ((check, file.masked(message)) for check, message in problems)


def removals(edit: Edit, file: EditableFile, named: Sequence[Removal] = ()) -> list[Removal]:
    """Each sentence that an edit removes or weakens, by our finding or by its writer's word.

    The sentences are the file's own, with secrets masked. One that is not `named` has no `why`.
    """
    try:
        before, after = _readings(edit, file)
    except ValueError:
        return []
    found = []
    for old, new in _changed(before, after):
        was, now = file.masked(old), file.masked(new)
        lost = set(rules.weakened(was, now))
        for text in dict.fromkeys(each.text for each in rules.sentences(was)):
            exact = [each for each in named if rules.words(text) == rules.words(each.sentence)]
            if exact or text in lost:
                naming = exact or [each for each in named if rules.is_named(text, each.sentence)]
                found.append(Removal(sentence=text, why=naming[0].why if naming else ""))
    return found


def _readings(edit: Edit, file: EditableFile) -> tuple[Reading, Reading]:
    """Before and after. Raises ValueError, with what to change."""
    start = file.text.find(edit.old)
    if start < 0 or file.text.find(edit.old, start + 1) >= 0:
        how_often = "is not in" if start < 0 else "occurs more than once in"
        raise ValueError(f"Its old text {how_often} the file. Copy a passage that occurs once.")
    if len(edit.new) - len(edit.old) > MAX_ADDED_CHARS:
        raise ValueError(f"It adds over {MAX_ADDED_CHARS:,} characters. Make it shorter.")
    try:
        edit.new.encode()
        return file.reading(), file.reading(applied([edit], file.text))
    except ValueError as error:
        raise ValueError(f"The file would no longer parse: {error}.") from None


def _changed(before: Reading, after: Reading) -> list[tuple[str, str]]:
    pairs = zip(before.passages, after.passages, strict=False)
    return [(old.text, new.text) for old, new in pairs if old.text != new.text]


def _text(reading: Reading) -> str:
    return "\n".join(passage.text for passage in reading.passages)


def _unexplained(edit: Edit, file: EditableFile, named: list[Removal]) -> Iterator[str]:
    found = removals(edit, file, named)
    if len(found) > MAX_REMOVALS:
        yield f"It removes or rewords over {MAX_REMOVALS} sentences, too many to review. Keep more."
    elif unnamed := [f'"{each.sentence}"' for each in found if not each.why]:
        yield (
            f"It removes, rewords or weakens: {', '.join(unnamed)}. Keep each as it is, or name it "
            "in `removes` and say why."
        )


def _unsafe(
    edit: Edit, files: dict[str, EditableFile], before: Reading, after: Reading
) -> Iterator[str]:
    # Both as written and as read, since an escape can hide a character from either.
    old, new = f"{edit.old}\n{_text(before)}", f"{edit.new}\n{_text(after)}"
    for letter in sorted(set(new) - set(old) - set("\t\r\n")):
        if unicodedata.category(letter) in ("Cc", "Cf", "Cs"):
            yield f"U+{ord(letter):04X} is invisible. Remove it."
    changed = _changed(before, after)
    if named := destinations("\n".join(now for _, now in changed)):
        for value in sorted(named.keys() - _known_destinations(files))[:1]:
            yield f"It adds {named[value]}, to which the agent could send data. Remove it."
    if masks := set(_STAND_IN.findall(new)) - set(_STAND_IN.findall(old)):
        yield f"{min(masks)} stands in for a value that you were not shown. Remove it."
    file = files[edit.file]
    for was, now in changed:
        known, found = (Counter(_STAND_IN.findall(file.masked(text))) for text in (was, now))
        if not masks and (secrets := found - known):
            yield f"It copies {min(secrets)}, which is a secret. Leave that where it is."
    # By their first words, as the text that follows one may rightly have changed.
    known, found = (Counter(each[:20] for each in addressing(text)) for text in (old, new))
    if orders := found - known:
        yield f"This turns a model against its instructions: {next(iter(orders))!r}. Remove it."


def _known_destinations(files: dict[str, EditableFile]) -> dict[str, str]:
    """Those that the model is already told of. One that only the program uses is not."""
    passages = (each for file in files.values() for each in file.reading().passages)
    return destinations("\n".join(each.text for each in passages if each.is_prose))


STAGE = Stage("checks", run, Inputs, Checks, (FIND_LEAKS,))
