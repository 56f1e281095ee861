"""Writing the files that are drafted from logs, or adding to those that are there."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from papergraft.config import CONFIG, Splits
from papergraft.errors import InputError
from papergraft.flows.traces.logs import read_logs
from papergraft.flows.traces.trace import shortened
from papergraft.harness import Json, Tool
from papergraft.harness.bundle import digest
from papergraft.helpers.text import plain
from papergraft.onboarding import drafting
from papergraft.onboarding.drafting import Conversation
from papergraft.project import load_config
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.conversations import read_episodes
from papergraft.sandbox.tasks.files import read_tasks

FOLDER = "from-logs"
MOST_CONVERSATIONS = 2000  # In one run. More tasks than this make a sweep dearer, and no better.
TO_LABEL, CELL_CHARS = 40, 30_000  # A spreadsheet's cell holds 32,767.


@dataclass
class Draft:
    added: list[Task]
    has_system: bool
    has_tools: bool
    is_conversation: bool
    most_steps: int
    notes: list[str] = field(default_factory=list)


def draft(root: Path, paths: Sequence[Path]) -> Draft:
    """Nothing that is already in the folder is changed, so a person's edits stay."""
    folder, logs = root / FOLDER, read_logs(paths)
    names = sorted(logs.traces, key=digest)[:MOST_CONVERSATIONS]
    if not (found := drafting.conversations([logs.traces[name] for name in names])):
        raise InputError(
            "In no logged episode did a user ask and the agent answer. Name other logs."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # These files hold customers' words, so they are not committed unless someone decides to.
    if not (folder / "tasks.jsonl").exists():
        (folder / ".gitignore").write_text("*\n")
    splits = load_config(root).splits if (root / CONFIG).exists() else Splits()
    known = read_tasks(folder / "tasks.jsonl", "judge") if (folder / "tasks.jsonl").exists() else []
    episodes = folder / "episodes.jsonl"
    recorded = {each["id"] for each in read_episodes(episodes)} if episodes.exists() else set()
    # A task that has an episode and no row was removed by a person, and stays out.
    wanted = {task.id for task in known}
    fresh = [each for each in found if each.row["id"] not in recorded - wanted]
    shares: Any = splits.model_dump()
    added = drafting.new_tasks(fresh, known, shares)
    by_id = {each.row["id"]: each for each in reversed(found)}

    system = _keep_system(folder / "system.md", found)
    tools, guessed = _add_tools(folder / "tools.json", found)
    _append(
        folder / "tasks.jsonl", (_row(task, by_id[task.id], system, bool(tools)) for task in added)
    )
    _append(episodes, (by_id[task.id].recorded for task in added))
    if not (folder / "labels.csv").exists():
        _write_labels(folder / "labels.csv", [by_id[t.id] for t in added if t.split != "confirm"])

    notes = [f"Skipped: {reason}" for reason in logs.skipped[:5]]
    if len(logs.traces) > len(names):
        notes.append(f"Took a sample of {len(names):,} from {len(logs.traces):,} episodes.")
    if system and system != (folder / "system.md").read_text("utf-8-sig"):
        notes.append(f"Check {FOLDER}/system.md, which is not these logs' usual system prompt.")
    if guessed:
        notes.append(
            f"The logs do not describe {len(guessed)} of the tools, so their schemas are guessed. "
            f"Put the real ones in {FOLDER}/tools.json."
        )
    steps = max(sum(turn.role == "assistant" for turn in each.turns) for each in found)
    talks = any("user_brief" in task.data for task in added)
    return Draft(added, bool(system), bool(tools), talks, steps, notes)


def _keep_system(file: Path, found: Sequence[Conversation]) -> str:
    """The usual system prompt in these logs, which is written out only the first time."""
    [(usual, _)] = Counter(each.system for each in found).most_common(1)
    if usual and not file.exists():
        file.write_text(usual, "utf-8", errors="replace")
    return usual


def _add_tools(file: Path, found: Sequence[Conversation]) -> tuple[list[Json], list[str]]:
    tools, guessed = drafting.tools_of(found)
    try:
        kept = json.loads(file.read_bytes()) if file.exists() else []
        names = {Tool.from_json(tool).name for tool in kept}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{file} is not a JSON list of function tools. Fix it.") from None
    if new := [tool for tool in tools if Tool.from_json(tool).name not in names]:
        file.write_text(json.dumps([*kept, *new], indent=1) + "\n")
    return [*kept, *new], [name for name in guessed if name not in names]


def _row(task: Task, conversation: Conversation, system: str, has_tools: bool) -> Json:
    row = {"id": task.id, "group": task.group, "split": task.split, **task.data}
    if conversation.system and conversation.system != system:
        row["system"] = conversation.system
    # With tools, the agent's worked examples are in tools.json instead.
    if conversation.examples and not has_tools:
        row["earlier_turns"] = [turn.to_json() for turn in conversation.examples]
    return row


def _append(file: Path, rows: Iterable[Json]) -> None:
    is_unended = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8", errors="backslashreplace") as out:
        out.write("\n" * is_unended)
        out.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _write_labels(file: Path, candidates: Sequence[Conversation]) -> None:
    """A label is filled in only where the log had a reward. A guess would sway the reader."""
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["id", "label", "conversation"])
        for each in candidates[:TO_LABEL]:
            reward = each.trace.reward
            label = "" if reward is None else "pass" if reward >= 1 else "fail"
            # Each line starts with a role, so no cell can be taken for a formula.
            lines = (
                f"{m.role}: {' '.join([m.text, *map(str, m.calls)]).strip()}" for m in each.turns
            )
            text = shortened(plain("\n".join(lines)), CELL_CHARS)
            writer.writerow([each.row["id"], label, text])
