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
from papergraft.harness import Json, Message, Tool
from papergraft.harness.bundle import digest
from papergraft.helpers.private_files import LOGS_FOLDER
from papergraft.helpers.row_limits import MAX_ROW_CHARS
from papergraft.helpers.text import counted, plain
from papergraft.onboarding import drafting
from papergraft.onboarding.drafting import Conversation
from papergraft.project import load_config
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.conversations import read_episodes
from papergraft.sandbox.tasks.files import read_tasks

MOST_CONVERSATIONS = 2000  # In one run. More tasks than this make a sweep dearer, and no better.
SHOWN = 5  # Reasons for skipping a file or a record.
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
    folder, logs = root / LOGS_FOLDER, read_logs(paths)
    names = sorted(logs.traces, key=digest)[:MOST_CONVERSATIONS]
    left_out = Counter[str]()
    found = drafting.conversations([logs.traces[name] for name in names], left_out)
    found = [each for each in found if _fits(each, left_out)]
    skipped = [f"Skipped: {reason}" for reason in logs.skipped[:SHOWN]]
    if logs.skipped[SHOWN:]:
        skipped.append(f"Skipped {len(logs.skipped) - SHOWN:,} more files or records.")
    if not found:
        reasons = " ".join([*skipped, *_counts(left_out)])
        raise InputError(f"No logged episode can be a task. {reasons} Name other logs.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # These files hold customers' words, so they are not committed unless someone decides to.
    if not (folder / "tasks.jsonl").exists():
        (folder / ".gitignore").write_text("*\n")
    splits = load_config(root).splits if (root / CONFIG).exists() else Splits()
    known = read_tasks(folder / "tasks.jsonl", "judge") if (folder / "tasks.jsonl").exists() else []
    episodes = folder / "episodes.jsonl"
    logged = read_episodes(episodes) if episodes.exists() else ()
    prompts = {each["id"]: _prompt_of(each) for each in logged}
    found, recorded = drafting.told_apart(found, prompts), prompts.keys()
    # A task that has an episode and no row was removed by a person, and stays out.
    wanted = {task.id for task in known}
    fresh = [each for each in found if each.row["id"] not in recorded - wanted]
    shares: Any = splits.model_dump()
    added = drafting.new_tasks(fresh, known, shares)
    by_id = {each.row["id"]: each for each in reversed(found)}

    new = by_id.keys() - recorded - wanted
    left_out["with the same words and prompt as another"] = len(found) - len(by_id)
    left_out["that an earlier run drafted"] = len(by_id) - len(new)
    left_out["that would tie two splits together"] = len(new) - len(added)

    earlier = [prompts[t.id] for t in known if prompts.get(t.id) and "system" not in t.data]
    system = _keep_system(folder / "system.md", found, earlier)
    tools, guessed = _add_tools(folder / "tools.json", found)
    _append(
        folder / "tasks.jsonl", (_row(task, by_id[task.id], system, bool(tools)) for task in added)
    )
    _append(episodes, (by_id[task.id].recorded for task in added))
    if not (folder / "labels.csv").exists():
        _write_labels(folder / "labels.csv", [by_id[t.id] for t in added if t.split != "confirm"])

    notes = [*skipped, *_counts(left_out)]
    if len(logs.traces) > len(names):
        notes.append(f"Took a sample of {len(names):,} from {len(logs.traces):,} episodes.")
    if own := sum(by_id[task.id].system not in ("", system) for task in added):
        notes.append(f"{own:,} of the tasks keep a system prompt of their own.")
    if late := sum(by_id[task.id].has_later_instructions for task in added):
        notes.append(f"{late:,} of the tasks lack a system message that came after the first turn.")
    if guessed:
        notes.append(
            f"The logs do not describe {len(guessed)} of the tools, so their schemas are guessed. "
            f"Put the real ones in {LOGS_FOLDER}/tools.json."
        )
    steps = max(sum(turn.role == "assistant" for turn in each.turns) for each in found)
    talks = any("user_brief" in task.data for task in added)
    return Draft(added, bool(system), bool(tools), talks, steps, notes)


def _fits(conversation: Conversation, left_out: Counter[str]) -> bool:
    """Whether its lines in our files could be read back."""
    examples = [turn.to_json() for turn in conversation.examples]
    lines = conversation.recorded, [conversation.row, conversation.system, examples]
    room = MAX_ROW_CHARS - 200  # For the names of its group, split and columns.
    if all(len(json.dumps(line, ensure_ascii=False)) <= room for line in lines):
        return True
    left_out[f"over the limit of {MAX_ROW_CHARS >> 20} MB for one row"] += 1
    return False


def _counts(left_out: Counter[str]) -> list[str]:
    return [f"Left out {counted(n, 'conversation')} {why}." for why, n in left_out.items() if n]


def _prompt_of(episode: Json) -> str:
    return "\n\n".join(m.text for m in map(Message.from_json, episode["messages"]) if m.is_policy)


def _keep_system(file: Path, found: Sequence[Conversation], earlier: Sequence[str]) -> str:
    """The logged prompt that system.md stands for, however a person has edited that since.

    `earlier` has the logged prompts of the tasks that already use the file. A prompt that most
    conversations lack is likely to be about one customer, so it never becomes everyone's.
    """
    if file.with_name("tasks.jsonl").exists():
        return max(earlier, key=Counter(earlier).__getitem__, default="")
    [(usual, count)] = Counter(each.system for each in found).most_common(1)
    if count <= len(found) / 2:
        return ""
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
