"""Reading one file: a PDF in a sandbox of its own, or a Markdown note."""

import hashlib
import re
import shutil
import tempfile
from pathlib import Path

from papergraft.errors import InputError
from papergraft.flows.papers.reading.document import Document, Section
from papergraft.harness.bundle import digest
from papergraft.helpers.text import plain, read_text
from papergraft.ledger import Ledger
from papergraft.sandbox.isolation.process import GuestFault, Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec

SUFFIXES = (".pdf", ".md", ".markdown")
MAX_BYTES, MAX_NOTE_BYTES = 50 * 2**20, 2 * 2**20
SECONDS, MEMORY_MB = 90, 1024


def read_document(path: Path, ledger: Ledger, pages: int | None = None) -> Document:
    """The file's text, or its `problem`. With `pages`, only so many are read."""
    try:
        if path.suffix.lower() in SUFFIXES[1:]:
            return _note(read_text(path, MAX_NOTE_BYTES))
        if path.stat().st_size > MAX_BYTES:
            return Document(problem=f"it is over the limit of {MAX_BYTES >> 20} MB")
        code = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
        key = digest([hashlib.sha256(path.read_bytes()).hexdigest(), pages, code])
    except OSError as error:
        return Document(problem=f"it cannot be opened ({error.strerror})")
    except InputError:
        return Document(problem=f"it is not UTF-8 text of up to {MAX_NOTE_BYTES >> 20} MB")
    if (known := ledger.cached(key)) is None:
        try:
            ledger.add_cached(key, known := _pdf(path, pages))
        except GuestFault as fault:
            return Document(problem=f"the reader was stopped, as {fault}")
    return Document.model_validate(known)


def _pdf(path: Path, pages: int | None) -> object:
    with tempfile.TemporaryDirectory() as scratch:
        # A copy, since the sandbox's user may not be allowed to read the original.
        copy = Path(shutil.copyfile(path, f"{scratch}/paper.pdf"))
        copy.chmod(0o444)
        with Sandbox(
            SandboxSpec("stage", MEMORY_MB, reviewed=True, mounts={"/paper.pdf": copy})
        ) as box:
            inputs = {"path": "/paper.pdf", "pages": pages}
            return box.call("run", {"module": f"{__package__}.stage", "inputs": inputs}, SECONDS)


def _note(text: str) -> Document:
    text = plain(re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.S))
    headings, fenced = [""], False
    bodies: list[list[str]] = [[]]
    for line in text.split("\n"):
        fenced ^= line.lstrip().startswith("```")
        if not fenced and (heading := re.match(r"#{1,6} +(\S.*)", line)):
            headings.append(heading[1].strip())
            bodies.append([])
        else:
            bodies[-1].append(line)
    sections = [
        Section(heading=heading or "Opening", text=body)
        for heading, lines in zip(headings, bodies, strict=True)
        if (body := "\n".join(lines).strip()) and heading.lower() != "references"
    ]
    if not sections:
        return Document(problem="it has no text")
    return Document(
        title=headings[1][:300] if len(headings) > 1 and not "".join(bodies[0]).strip() else "",
        abstract=" ".join(" ".join(section.text for section in sections).split())[:1500],
        sections=sections,
        links=re.findall(r"https?://[^\s<>\")]+", text)[:20],
    )
