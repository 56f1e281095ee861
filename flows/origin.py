"""What a sweep started from. It is apart from the brief so that reports load quickly."""

from papergraft.config import Record


class Origin(Record):
    base_branch: str
    folder: str
    model: str
    papers: str
    seed: int
    champion: str
    champion_modules: dict[str, str]  # Gene id to module name.
    tasks: dict[str, int]
    unseen: str | None = None  # In co-evolution, the kind of mutation that only confirm has.
    research: str = ""
    coding: str = ""
    setting: dict[str, str] = {}  # A hash of each thing that the champion's scores depend on.
