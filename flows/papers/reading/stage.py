"""What runs in the reader's sandbox, which sees one PDF and may ask for nothing."""

import logging
import re

from papergraft.config import Record
from papergraft.flows.papers.reading.document import Document, Unreadable
from papergraft.flows.papers.reading.pdf import read_lines
from papergraft.flows.papers.reading.sections import document
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

# The paper's own address follows words such as these. Others are citations.
_OFFERED = re.compile(
    r"\b(?:code|codebase|implementation|repo|repository|available|released?|open.sourced?)\b"
    r"[^.]{0,100}?((?:https?: ?//\s?|www\.)?[\w.:-]+\.\s?[\w:]+/\s?[\w.-]+/\s?[\w.-]+)",
    re.I,
)


class Inputs(Record):
    path: str
    pages: int | None


def run(inputs: Inputs, ask: Ask) -> Document:
    logging.disable()  # pypdf reports each small flaw.
    try:
        lines, targets, pages = read_lines(inputs.path, inputs.pages)
        found = document(lines, pages)
    except Unreadable as reason:
        return Document(problem=str(reason))
    opening = "\n".join(line.text for line in lines if line.page < 2)
    offered = ["".join(address.split()).rstrip(".") for address in _OFFERED.findall(opening)]
    # A line break can cut an address short, where the link's own target is whole.
    links = [next((target for target in targets if link in target), link) for link in offered]
    return found.model_copy(update={"links": list(dict.fromkeys(links))[:20]})


STAGE = Stage("reading", run, Inputs, Document)
