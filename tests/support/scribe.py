"""A scripted research and coding model, which repeats any customer's name that it is shown."""

import json
import re

from papergraft.flows.stages.s4_implement.blueprint import HEADINGS
from papergraft.harness.contracts import SLOTS

BLUEPRINT = "".join(f"## {heading.title()}\n- One.\n- Two.\n- Three.\n" for heading in HEADINGS)
CODE = """
from dataclasses import replace
from papergraft.harness import Card, converted

CARD = Card({fields} mechanism="Mends a tool's name. {remark}")

class Module:
    def __init__(self, setup):
        self.inner = setup.inner

    def offer(self, step):
        return self.inner.offer(step)

    def act(self, step):
        proposal = self.inner.act(step)
        calls = [converted(call, step.tools) for call in proposal.calls]
        return replace(proposal, calls=tuple(calls))
"""


def job(request):
    found = re.match(r"Job: (\w+)", request["messages"][0]["content"])
    return found and found[1]


def code(prompt, remark=""):
    fields = re.search(r"CARD = Card\((.*?)\n    mechanism", prompt, re.S)[1]
    return CODE.format(fields=fields, remark=remark)


def scribe(request):
    prompt, first_try = request["messages"][1]["content"], len(request["messages"]) == 2
    name = "Quillfeather" if "Quillfeather" in prompt else ""
    kind = job(request)
    if kind == "blueprint":
        return {"content": f"{BLUEPRINT}- It helps {name}."}
    if kind == "code":
        return {"content": f"Here.\n```python\n{code(prompt, name * first_try)}```"}
    episodes = map(int, re.findall(r"^Episode (\d+)", prompt, re.M))
    diagnosis = {"category": "Wrong tool", "blame": "agent", "fixable": True, "step": 1}
    phrases = ["quillfeather mail", "tool use", "function calling", "tool retrieval"]
    shown = {"kind": "method", "family": "name repair"}
    replies = {
        "diagnose": {
            "diagnoses": [{**diagnosis, "episode": n, "cause": name or "?"} for n in episodes]
        },
        "taxonomy": {"categories": [{"name": "tool", "definition": "D", "labels": ["wrong tool"]}]},
        "people": {
            "names": [*re.findall("Zebedee|Quillfeather", prompt), "tamsin okorafe"],
            "health": ["warfarin"],
        },
        "brief": {"gaps": [{"category": "tool", "gap": "It fails Quillfeather.", "problem": "P"}]},
        "queries": {slot: {"capabilities": phrases, "mechanisms": []} for slot in SLOTS},
        "families": {"families": [{"name": "Name repair", "definition": "D"}]},
        "assign": {
            "papers": [
                {"paper": int(n), "kind": "survey"}
                if "survey" in title
                else {"paper": int(n), **shown, "quotation": "way for LLM agents"}
                for n, title in re.findall(r"^Paper (\d+):\n.*\n(.*)", prompt, re.M)
            ]
        },
        "edit": {"edits": []},
        "reading": {"first_step": "Mend it.", "papers": []},
        "files": {"files": ["method.py", "../../etc/passwd"]},
        "review": {
            "properties": [
                {"number": int(n), "holds": True, "evidence": "class Module:"}
                for n in re.findall(r"^(\d)\. ", prompt, re.M)
            ],
            "concerns": [f"Ask {name}."],
        },
    }
    return {"content": json.dumps(replies[kind])}
