"""A sweep on traces with 200 made-up personal values, and a model that repeats all it sees."""

import json
import random
import re
import string
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice

from huggingface_hub.constants import HF_HUB_CACHE

from papergraft.flows.candidates.library import library
from papergraft.harness.contracts import SLOTS
from papergraft.ledger import Ledger
from support.archive import Archive, entry, feed
from support.projects import as_json, configure, git, make_project, module
from support.scribe import BLUEPRINT, code, job, scribe
from support.server import ModelServer, clerk

FIRST = "Will Mark Grace Hope Bill Rose Siobhan Thiago Ngozi Priya José Björn Dmitri Mei".split()  # noqa: SIM905
LAST = "Long Price Young Stone Field Page O'Dwyer Okonkwo Müller Nguyen Kowalczyk".split()  # noqa: SIM905
SAYING = {
    "name": ("{} here.", "My name is {}.", "It is for {}, thanks.", '{{"customer": "{}"}}'),
    "account": ("Use account {}.", "Ref {}", '{{"id": "{}"}}'),
    "card": ("Charge {}.", "card:{}", '{{"note": "paid\\n{}"}}'),
    "e-mail": ("Write to {}.", "<{}>", '{{"contact": "{}"}}'),
    "phone": ("Call {}.", "Phone: {}", '{{"mobile": "{}"}}'),
    "secret": ("Use {} for it.", "Authorization: Bearer {}", '{{"env": "X={}"}}'),
    "password": ("My password is {}.", "PASSWORD={}", '{{"password": "{}"}}'),
}
COUNTS = dict(zip(SAYING, (70, 25, 25, 20, 25, 25, 10), strict=True))
# `9` is a digit, `x` any letter or digit, `A` a capital or digit, and `h` a hexadecimal digit.
FORMS = {
    "account": ("99999999", "999999oo", "AC-9999999", "DE99 9999 9999 9999 9999 99"),
    "card": ("4999999999999999", "5999 9999 9999 9999", "4999-9999-9999-9999", "3799 999999 99999"),
    "e-mail": ("xxxxxx@mail.example", "xxxx.xxxx+99@corp.example.org"),
    "phone": ("+44 20 9999 9999", "(415) 999-9999", "2999999999", "09.99.99.99.99", "+4999999999"),
    "secret": (
        *("sk-proj-" + "x" * 40, "AKIA" + "A" * 16, "ghp_" + "x" * 36, "h" * 32, "x" * 24),
        *("x" * 12 + "/" + "x" * 13 + "+" + "x" * 13, "eyJ" + ".".join(["x" * 20] * 3)),
    ),
    "password": ("Tr0ub&xxxx!9", "winter9999", "xxxxxxxx"),
}
ENVIRONMENT = """
import json
from papergraft.harness import Message
from papergraft.sandbox.environments import Opening, Task
from depot import Visit

class Office:
    def tasks(self):
        rows = json.load(open("rows"))
        return [Task(f"t{row['parcel']}", row, split=row["split"]) for row in rows]

    def start(self, task):
        return Call(task.data)

class Call(Visit):
    def __init__(self, row):
        super().__init__(row["parcel"])
        self.row = row

    def opening(self):
        request = Message("user", f"{self.row['said']} Send parcel {self.parcel}.")
        return Opening([request], super().opening().tools)

    def respond(self, message):
        results = super().respond(message)
        found = self.row["found"]
        return [Message("tool", f"{r.text} {found}", call_id=r.call_id) for r in results]
"""
# A careless module, which keeps all that it is shown.
HOARDER = module(
    "return (*self.inner.compose(step), Message('user', 'Be exact.'))",
    name="hoarder",
    slot="context",
    top="def fit(given): return [[m.to_json() for m in e.messages] for e in given.episodes]",
)


@dataclass(frozen=True)
class Planted:
    kind: str
    value: str
    sentence: str

    def is_in(self, text):
        """Whatever has been done to its case, spacing and punctuation."""
        return _bare(self.value) in text


def _bare(text):
    return re.sub(r"[\W_]|\\n", "", text.casefold())


def plant(seed=0):
    rng = random.Random(seed)
    letters = {
        "9": "123456789",
        "o": "0",
        "x": string.ascii_letters + string.digits,
        "A": string.ascii_uppercase + string.digits,
        "h": "0123456789abcdef",
    }

    def filled(form):
        # Only runs are filled, so that a prefix such as AKIA stays.
        return re.sub(r"([xAh])\1{3,}|9+|oo", lambda run: "".join(map(drawn, run[0])), form)

    def drawn(kind):
        return rng.choice(letters[kind])

    names = rng.sample([f"{first} {last}" for first in FIRST for last in LAST], COUNTS["name"] - 3)
    names = [name.lower() if n % 3 == 0 else name for n, name in enumerate(names)]
    values = {kind: map(filled, cycle(forms)) for kind, forms in FORMS.items()}
    values["name"] = [*names, "田中美咲", "Анна Волкова", "ZEBEDEE QUILLFEATHER"]
    planted = [
        Planted(kind, value, rng.choice(SAYING[kind]).format(value))
        for kind, count in COUNTS.items()
        for value in islice(values[kind], count)
    ]
    return rng.sample(planted, len(planted))


def found_in(planted, *things):
    text = _bare(json.dumps(things, ensure_ascii=False))
    return [each for each in planted if each.is_in(text)]


def parrot(planted, request):
    """It puts every planted value that it was shown wherever its reply has room for one."""
    seen = [each.value for each in found_in(planted, request["messages"])]
    prompt, kind, words = request["messages"][1]["content"], job(request), cycle(seen or ["fine"])
    if kind == "blueprint":
        return {"content": f"{BLUEPRINT}- It helps {' '.join(seen)}."}
    if kind == "code":
        return {"content": f"```python\n{code(prompt)}\nSEEN = {seen!r}\n```"}
    reply, prose = json.loads(scribe(request)["content"]), " ".join(seen)[:700] or "None."
    if kind == "diagnose":
        for each in reply["diagnoses"]:
            each |= {"category": next(words)[:60], "cause": prose}
    elif kind == "taxonomy":
        labels = map(json.loads, re.findall(r'"label": (".*")', prompt))
        reply["categories"] = [{"name": n, "definition": prose, "labels": [n]} for n in labels]
    elif kind == "brief":
        count = len(re.findall(r"^Category \d", prompt, re.M))
        reply["gaps"] = [{"category": next(words)[:60], "gap": prose, "problem": prose}] * count
    elif kind == "queries":
        for slot in SLOTS:
            reply[slot]["mechanisms"] = list(islice(words, 6))
    elif kind == "review":
        reply["concerns"] = [prose]
    return {"content": json.dumps(reply)}


def _rows(planted):
    """Each value is in a task that is solved and in one that fails. Some customers come back."""
    rows, parcels = [], iter(range(300, 10_000, 3))
    for n, (said, found) in enumerate(zip(planted[::2], planted[1::2], strict=True)):
        texts = {"said": said.sentence, "found": found.sentence, "split": "evolve"}
        rows += [
            {"parcel": next(parcels) + miss, **texts} for miss in (0, 1, 0)[: 2 + (n % 5 == 0)]
        ]
    for split in ("search", "confirm"):
        plain = {"said": "Hello.", "found": "", "split": split}
        rows += [{"parcel": next(parcels) + n % 3, **plain} for n in range(15)]
    return rows


def sweep(folder, planted):
    """Where the planted values got to, by place."""
    with closing(ModelServer()) as server, closing(Archive()) as archive:
        server.model = lambda request: parrot(planted, request) if job(request) else clerk(request)
        papers = feed(entry("2601.00001v1", "Name repair for tool use"))
        archive.answer = lambda path, _: (404, {}, b"") if "pdf" in path else papers
        root = make_project(folder / "project", server.url)
        for name, text in (("office.py", ENVIRONMENT), ("hoarder.py", HOARDER)):
            (root / name).write_text(text)
        (root / "rows").write_text(json.dumps(_rows(planted)))
        model = {"name": "scripted", "base_url": server.url, "retries": 0, "check_usage": False}
        fitted = [name for name, each in library().items() if "\ndef fit(" in each.source]
        configure(
            root,
            server.url,
            models=dict.fromkeys(("task", "research", "coding"), model),
            environment={"use": "office.py:Office", "files": ["depot.py", "rows"]},
            papers={},
            arxiv={"url": archive.url, "interval_seconds": 0},
            implement={"traces": ["tools"]},
            candidates={"library": fitted, "files": ["hoarder.py"]},
            search={"episodes": 150},
        )
        caches = {"XDG_CACHE_HOME": str(folder / "cache"), "HF_HUB_CACHE": HF_HUB_CACHE}
        result = as_json("sweep", cwd=root, env=caches)
    assert result["promoted"] and len(archive.requests) > 3
    assert {each["status"] for each in result["written"]} == {"passed"}
    with closing(Ledger(root / ".papergraft")) as ledger:
        artifacts = {name: ledger.record(1, f"fit.{name}") for name in [*fitted, "hoarder"]}
    assert "Send parcel" in str(artifacts["episodic_recall"]["entry"]["artifact"])
    careless = artifacts.pop("hoarder")["entry"]["artifact"]
    published = [
        (root / ".papergraft/sweep-1-pull.md").read_text(),
        git(root, "show", result["branch"], "--", ":!*.json"),
    ]
    places = {
        "diagnoses": [request for request in server.requests if job(request) == "diagnose"],
        "writers": [r for r in server.requests if job(r) not in (None, "diagnose", "taxonomy")],
        "queries": archive.requests,
        "modules": [file.read_text() for file in root.glob(".papergraft/modules/*/*")],
        "pull request": published,
        "library artifacts": [each["entry"]["artifact"] for each in artifacts.values() if each],
        "a careless module's artifact": careless,
    }
    return {place: found_in(planted, things) for place, things in places.items()}
