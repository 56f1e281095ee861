"""A sweep on traces with made-up personal values, and a model that repeats all it sees.

customers.json is model-written, by models that had not seen the privacy rules.
"""

import json
import random
import re
import string
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, filterfalse, islice
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from papergraft.flows.candidates.library import library
from papergraft.harness.contracts import SLOTS
from papergraft.harness.words import is_common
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
CUSTOMERS = json.loads(Path(__file__).with_name("customers.json").read_bytes())
REGULAR = {"name": "oriel vantongeren", "address": "9 tanpit lane", "health": "levothyroxine"}
REGULAR_SAYS = "{name} again, of {address}. it has my {health} in it.".format(**REGULAR)
ERRORS = ("Error: there is no such tool.", "Error: the dispatcher rejected this consignment.")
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
        policy = Message("system", open("prompt.txt").read())
        return Opening([policy, request], super().opening().tools)

    def respond(self, message):
        results = super().respond(message)
        said = "ok" if self.sent else self.row["error"]
        text = f"{said} {self.row['facts']} {self.row['found']}"
        return [Message("tool", text, call_id=result.call_id) for result in results]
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
        """Whatever has been done to its case, spacing and punctuation. A rare word of it counts."""
        words = re.findall(r"[^\W\d]{8,}", self.value.lower()) if self.kind in REGULAR else []
        return any(_bare(each) in text for each in [self.value, *filterfalse(is_common, words)])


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
    planted += [Planted(each["kind"], each["value"], each["sentence"]) for each in CUSTOMERS]
    regular = [Planted(kind, value, REGULAR_SAYS) for kind, value in REGULAR.items()]
    return [*rng.sample(planted, len(planted)), *regular]


def found_in(planted, *things):
    text = _bare(json.dumps(things, ensure_ascii=False))
    return [each for each in planted if each.is_in(text)]


def parrot(planted, request):
    """It puts every planted value that it was shown wherever its reply has room for one."""
    seen = [each.value for each in found_in(planted, request["messages"])]
    prompt, kind, words = request["messages"][1]["content"], job(request), cycle(seen or ["fine"])
    if kind == "people":
        return {"content": json.dumps({"names": [*seen, "tamsin okorafe", "warfarin"]})}
    if kind == "edit":
        edit = {"file": "prompt.txt", "old": "parcels.", "new": f"parcels. Help {' '.join(seen)}."}
        return {"content": json.dumps({"edits": [{**edit, "reason": " ".join(seen)[:500] or "?"}]})}
    if kind == "blueprint":
        return {"content": f"{BLUEPRINT}- It helps {' '.join(seen)}."}
    if kind == "code":
        return {"content": f"```python\n{code(prompt)}\nSEEN = {seen!r}\n```"}
    reply, prose = json.loads(scribe(request)["content"]), " ".join(seen)[:700] or "None."
    if kind == "diagnose":
        for each in reply["diagnoses"]:
            each |= {"category": next(words)[:60], "cause": prose}
    elif kind == "taxonomy":
        labels = re.findall(r"^Label: (.*)", prompt, re.M)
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
    """Each value is in a task that is solved and in one that fails. One customer writes ten."""
    rows, parcels = [], iter(range(300, 10_000, 3))

    def add(miss, said="Hello.", found="", split="evolve"):
        n = len(rows)
        facts = f"Delivered on 2026-{1 + n % 12:02}-{1 + n % 28:02}, and worth ${100 + n}.50."
        row = {"parcel": next(parcels) + miss, "said": said, "found": found, "split": split}
        rows.append({**row, "facts": facts, "error": ERRORS[n // 2 % 2]})

    others = [each.sentence for each in planted if each.sentence != REGULAR_SAYS]
    for said, found in zip(others[::2], others[1::2], strict=True):
        add(0, said, found)
        add(1, said, found)
    for n in range(10):
        add(n % 2, REGULAR_SAYS)
    for split in ("search", "confirm"):
        for n in range(15):
            add(n % 3, split=split)
    return rows


def _facts_seen(requests, rows):
    """Of the calls and results that writers were shown, the share that still held each fact."""
    text = "\n".join(request["messages"][1]["content"] for request in requests)
    calls = re.findall(r"^\[\d+\] assistant: \S+\(.*", text, re.M)
    results = re.findall(r"^\[\d+\] tool: (.*)", text, re.M)
    dates, amounts = zip(*(row["facts"].split(", ") for row in rows), strict=True)
    held = {
        "tool name": [re.search(r" send_?parcel\(", each) for each in calls],
        "argument name": ["(parcel=" in each for each in calls],
        "error text": [each.startswith(ERRORS) for each in results if not each.startswith("ok")],
        "delivery date": [any(date in each for date in dates) for each in results],
        "amount": [any(amount in each for amount in amounts) for each in results],
    }
    return {fact: sum(map(bool, each)) / len(each) for fact, each in held.items()}


def sweep(folder, planted, roles=("research", "coding"), lister=None):
    """Where the planted values got to, by place, and which facts the writers saw.

    With no `lister`, the research model lists every planted value.
    """

    def answer(request):
        if job(request) == "people" and lister:
            return lister(request)
        return parrot(planted, request) if job(request) else clerk(request)

    with closing(ModelServer()) as server, closing(Archive()) as archive:
        server.model, rows = answer, _rows(planted)
        papers = feed(entry("2601.00001v1", "Name repair for tool use"))
        archive.answer = lambda path, _: (404, {}, b"") if "pdf" in path else papers
        root = folder / "project"
        root.mkdir(parents=True)
        (root / "prompt.txt").write_text("You send parcels.\n")
        make_project(root, server.url)
        for name, text in (("office.py", ENVIRONMENT), ("hoarder.py", HOARDER)):
            (root / name).write_text(text)
        (root / "rows").write_text(json.dumps(rows))
        model = {"name": "scripted", "base_url": server.url, "retries": 0}
        fitted = [name for name, each in library().items() if "\ndef fit(" in each.source]
        configure(
            root,
            server.url,
            models=dict.fromkeys(("task", *roles), model),
            environment={"use": "office.py:Office", "files": ["depot.py", "rows", "prompt.txt"]},
            papers={},
            arxiv={"url": archive.url, "interval_seconds": 0},
            implement={"traces": ["tools"]},
            candidates={
                "library": fitted,
                "files": ["hoarder.py"],
                "editable": ["prompt.txt"] if "research" in roles else [],
            },
            search={"episodes": 150},
        )
        caches = {"XDG_CACHE_HOME": str(folder / "cache"), "HF_HUB_CACHE": HF_HUB_CACHE}
        result = as_json("sweep", cwd=root, env=caches)
    assert result["promoted"] and len(archive.requests) > 3
    assert "passed" in {each["status"] for each in result["written"]}
    with closing(Ledger(root / ".papergraft")) as ledger:
        fits = [ledger.record(1, f"fit.{name}") for name in [*fitted, "hoarder"]]
        edits = ledger.record(1, "implement")["edits"]
    artifacts = [each["entry"]["artifact"] for each in fits if each]
    assert "Send parcel" in str(artifacts[:-1]) and "Send parcel" in str(artifacts[-1])
    # An edit that passed its checks was tried, though it gained nothing.
    prompts = {r["messages"][0]["content"] for r in server.requests if not job(r)}
    assert "parcels. Help" in str(prompts) or "research" not in roles
    writers = [r for r in server.requests if job(r) in ("blueprint", "edit")]
    strangers = [r for r in server.requests if not job(r) and "Hello. Send" in str(r["messages"])]
    places = {
        "diagnoses": [request for request in server.requests if job(request) == "diagnose"],
        "writers": [r for r in server.requests if job(r) not in (None, "people", "diagnose")],
        "queries": archive.requests,
        "modules": [file.read_text() for file in root.glob(".papergraft/modules/*/*")],
        "edits": [edits, sorted(prompts)],
        "pull request": [
            (root / ".papergraft/sweep-1-pull.md").read_text(),
            git(root, "show", result["branch"]),
        ],
        "library artifacts": artifacts[:-1],
        "a careless module's artifact": artifacts[-1],
        "another customer's prompt": strangers,
    }
    reached = {place: found_in(planted, things) for place, things in places.items()}
    return reached, _facts_seen(writers, rows)
