"""Tasks, made by filling each wording with names and numbers."""

import hashlib
import random
from collections.abc import Callable, Iterator
from pathlib import Path

from papergraft.harness import Json
from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.desk.manual import TOOLS
from papergraft.sandbox.environments.desk.records import AGENTS, PRIORITIES

CUSTOMERS = (
    *("Anna", "Ben", "Chloe", "David", "Elena", "Frank", "Grace", "Henry", "Iris", "Jack"),
    *("Laura", "Maria", "Nina", "Oscar", "Paul", "Rosa", "Simon", "Tina", "Victor", "Yara"),
)
CITIES = (
    *("Berlin", "Boston", "Cairo", "Denver", "Dublin", "Lima", "Lisbon", "Madrid"),
    *("Nairobi", "Oslo", "Paris", "Rome", "Seoul", "Sydney", "Tokyo", "Toronto"),
)


# Given a wording and its values, fields that replace or add to a task's data.
Reword = Callable[[str, Json, random.Random], Json]


def generate(
    seed: int,
    per_wording: int,
    limit: int | None,
    reword: Reword | None = None,
    file: str = "wordings.txt",
) -> list[Task]:
    """`limit` keeps that many wordings, taken evenly from all kinds by their hashes."""
    tasks = []
    for group, wording, plan in sorted(_wordings(file))[:limit]:
        for number in range(per_wording):
            data = _fill(wording, plan, random.Random(f"{seed}/{group}/{number}"), reword)
            tasks.append(Task(f"{group}-{number}", data, group))
    return tasks


def _wordings(file: str) -> Iterator[tuple[str, str, str]]:
    plan = ""
    for line in Path(__file__).with_name(file).read_text().splitlines():
        if line.startswith("["):
            plan = line.strip("[]")
        elif line and not line.startswith("#"):
            yield hashlib.sha256(line.encode()).hexdigest()[:8], line, plan


def _fill(wording: str, plan: str, rng: random.Random, reword: Reword | None) -> Json:
    customers = rng.sample(CUSTOMERS, 6)
    orders, tickets = rng.sample(range(1000, 10_000), 6), rng.sample(range(100, 1000), 6)
    values = {
        "customer": customers[0],
        "order": orders[0],
        "order2": orders[1],
        "ticket": tickets[0],
        "ticket2": tickets[1],
        "amount": rng.randrange(10, 100),
        "city": rng.choice(CITIES),
        "agent": rng.choice(AGENTS),
        "priority": rng.choice(PRIORITIES),
    }
    order = {"status": "open", "city": None, "total": 200, "refunded": 0}
    ticket = {"status": "open", "agent": None, "priority": None}
    state = {
        "order": {str(n): {**order, "customer": c} for n, c in zip(orders, customers, strict=True)},
        "ticket": {
            str(n): {**ticket, "customer": c} for n, c in zip(tickets, customers, strict=True)
        },
    }
    parameters = {tool.name: tool.required for tool in TOOLS}
    solution = [
        [name, dict(zip(parameters[name], (values[key] for key in keys), strict=True))]
        for name, *keys in map(str.split, plan.split(";"))
    ]
    data = {"request": wording.format(**values), "state": state, "solution": solution}
    return data | reword(wording, values, rng) if reword else data
