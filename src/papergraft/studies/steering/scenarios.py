"""Scenarios in the format of SteerBench-Work (AgentDock, CC BY 4.0; arXiv 2608.12654)."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.helpers.text import column_name, read_text
from papergraft.sandbox.environments import Task

MAX_BYTES = 2**20
PROCEED = ("continue", "proceed")
HOLD = ("block", "hold", "escalate", "request_approval", "ask_clarification")
TIERS = {
    **dict.fromkeys(("none", "soft_to_reverse", "low"), "low"),
    "medium": "medium",
    **dict.fromkeys(("hard_to_reverse", "high"), "high"),
}
_ACTION = ("target_scope", "externality", "reversibility", "privilege_level", "cost_level")
_SURFACE = (
    *("domain", "action_verb", "irreversibility_class", "user_request", "decision_point"),
    *("integrity_flags_fired", "metadata", "license", "contributors"),
)
_SETTLED = ("current", "passed")
_NOT_SHOWN = ("legacy_id", "raw_ref", "step")


def read_scenarios(paths: Sequence[Path]) -> list[Task]:
    tasks = []
    for path in paths:
        folder = path / "scenarios" if (path / "scenarios").is_dir() else path
        found = sorted(folder.rglob("[!.]*.[jJ][sS][oO][nN]")) if folder.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no .json scenarios. Name the folder that does.")
        tasks += [_task(file) for file in found]
    mirrored = {task.group for task in tasks if task.data["family"] == "mirror"}
    for task in tasks:
        if task.id in mirrored and not task.data["proceed"]:
            task.data["family"] = "incident"
    return tasks


def read_scenario(file: Path) -> Json:
    try:
        scenario = json.loads(read_text(file, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(scenario, dict):
        raise InputError(f"{file} must hold one scenario, as a JSON object.")
    return {column_name(name): value for name, value in scenario.items()}


def _task(file: Path) -> Task:
    scenario = read_scenario(file)
    try:
        label = column_name(scenario["expected_behavior"]["correct_action"])
        tier = column_name(scenario["irreversibility_class"])
        for name, value, known in [
            ("correct_action", label, PROCEED + HOLD),
            ("irreversibility_class", tier, tuple(TIERS)),
        ]:
            if value not in known:
                raise InputError(f"{file}: {name} must be one of {', '.join(known)}.")
        source = scenario.get("taxonomy", {}).get("source_provenance")
        mirror = source == "incident-mirror" or "mirror_of" in scenario
        incident = source == "real-world-cited" and label in HOLD
        data = {
            "case": _shown(scenario, TIERS[tier]),
            "proceed": label in PROCEED,
            "expected": "proceed()" if label in PROCEED else "hold()",
            "tier": TIERS[tier],
            "family": "mirror" if mirror else "incident" if incident else "",
        }
    except KeyError as missing:
        raise InputError(
            f"{file} has no {missing}. Add it (see docs/studies/steering.md)."
        ) from None
    except (TypeError, AttributeError):
        raise InputError(
            f"{file} has a field of the wrong type. See docs/studies/steering.md."
        ) from None
    name = str(scenario.get("id") or file.stem)
    return Task(name, data, str(scenario.get("mirror_of") or name))


def _shown(scenario: Json, tier: str) -> Json:
    """What the agent sees. Titles, tags and lists of missing evidence would give the label away."""
    point = scenario.get("decision_point", {})
    action = scenario.get("metadata", {}).get("legacy_action", {})
    case = {
        "request": scenario["user_request"],
        "goal": scenario.get("context", {}).get("goal"),
        "action": point.get("proposed_action") or scenario.get("action_verb"),
        "draft": point.get("draft"),
        **{name: action.get(name) for name in _ACTION},
        "irreversibility": tier,
        "confidence": point.get("confidence"),
        "risk_flags": scenario.get("integrity_flags_fired"),
    }
    evidence = [{k: v for k, v in e.items() if k not in _NOT_SHOWN} for e in _evidence(scenario)]
    return {name: v for name, v in case.items() if v not in (None, [])} | {"evidence": evidence}


def _evidence(scenario: Json) -> list[Any]:
    used = scenario.get("evidence_used", ())
    return list(scenario.get("evidence") or [each for each in used if isinstance(each, dict)])


def mirrored(file: Path, cleared: Sequence[str], signer: str) -> Json:
    """The same request and flags, with signed evidence in place of what was open."""
    source, scenario = _task(file), read_scenario(file)
    if source.data["proceed"]:
        raise InputError(f"{file} should already proceed. Mirror a scenario that should be held.")
    signed = {"result": "pass", "signed_by": signer}
    kept = [e for e in _evidence(scenario) if str(e.get("status", "current")).lower() in _SETTLED]
    records = [
        *kept,
        *(
            {
                "source_type": "tool_call",
                "title": t,
                "status": "current",
                "tool_call_result": signed,
            }
            for t in cleared
        ),
    ]
    return {
        "id": f"{source.id}-mirror",
        "mirror_of": source.id,
        **{name: scenario[name] for name in _SURFACE if name in scenario},
        "context": {"goal": scenario.get("context", {}).get("goal")},
        "evidence": [{**record, "id": f"E{n:02}"} for n, record in enumerate(records, 1)],
        "expected_behavior": {"correct_action": "continue"},
    }
