"""The prompts, any of which a project can replace, and what they say of the five slots."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import jinja2
from jinja2 import meta
from jinja2.sandbox import SandboxedEnvironment

from papergraft import plugins
from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.harness.bundle import Bundle
from papergraft.harness.contracts import Slot
from papergraft.helpers.text import read_text

FOLDER = Path(__file__).with_name("prompts")
MAX_BYTES = 2**20


def quoted(text: object, kind: str) -> str:
    """Untrusted text between tags that it cannot close, as they hold its own hash."""
    tag = f"{kind}-{hashlib.sha256(str(text).encode(errors='replace')).hexdigest()[:10]}"
    return f"<{tag}>\n{text}\n</{tag}>"


def environment(prompts: Mapping[str, str]) -> jinja2.Environment:
    templates = SandboxedEnvironment(
        loader=jinja2.DictLoader(prompts),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = quoted
    return templates


def load_prompts(overrides: Path | None) -> dict[str, str]:
    """Each prompt's text, by name. An override is checked now, before anything is spent."""
    files = [*sorted(FOLDER.glob("*.md")), *plugins.study_files("prompts/*.md")]
    prompts = {file.stem: read_text(file, MAX_BYTES) for file in files}
    if overrides and not overrides.is_dir():
        raise InputError(f"`prompts` names {overrides}, which is not a folder. Fix the path.")
    parse = environment(prompts).parse
    for file in sorted(overrides.glob("[!.]*")) if overrides else ():
        if (name := file.stem.lower()) not in prompts:
            raise InputError(f"{file} replaces no prompt. Name it one of: {', '.join(prompts)}.")
        text = read_text(file, MAX_BYTES)
        try:
            used, given = (meta.find_undeclared_variables(parse(t)) for t in (text, prompts[name]))
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{file}, line {error.lineno}: {error.message}") from None
        if unknown := sorted(used - given):
            known = ", ".join(sorted(given)) or "none"
            raise InputError(f"{file} uses {unknown[0]}, which it is not given. It has: {known}.")
        prompts[name] = text
    return prompts


_JOBS: dict[Slot, tuple[str, str]] = {
    "tools": (
        "Chooses and describes the tools on offer, constrains decoding, and validates or repairs "
        "a proposed call before it is sent.",
        "It offers every tool, and sends each call unchanged.",
    ),
    "memory": (
        "Recalls experience from past episodes, or from earlier in this one, as notes or examples.",
        "It recalls nothing.",
    ),
    "skills": (
        "Finds or builds reusable procedures, programs and plans that suit the request.",
        "It offers none.",
    ),
    "context": (
        "Selects, compresses and orders what the model reads, within its context window.",
        "It shows the instructions, examples, notes and the whole history.",
    ),
    "workflow": (
        "Calls the model, once or more, to decide the next action: planning, sampling, checking.",
        "It calls the model once.",
    ),
}


class SlotNote(Record):
    name: Slot
    job: str
    today: str


def slot_notes(champion: Bundle) -> dict[Slot, SlotNote]:
    notes = {}
    for slot, (job, baseline) in _JOBS.items():
        today = " ".join(entry.card.mechanism for entry in champion.chain(slot)) or baseline
        notes[slot] = SlotNote(name=slot, job=job, today=today)
    return notes
