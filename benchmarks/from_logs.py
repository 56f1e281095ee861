"""From logs with no rewards to a project, on tau-bench's 200 airline episodes.

The judge's replies are a capable model's, recorded once.
"""

import argparse
import csv
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.harness import Episode, Message
from papergraft.sandbox.environments.plain.recorded import RecordedTools, Recordings, UnrecordedCall
from papergraft.sandbox.tasks.conversations import task_row
from support.projects import papergraft, shared_data
from support.replay import REPLIES, task_key
from support.server import ModelServer

TRIALS = 4


def judge(request: dict[str, Any]) -> dict[str, Any]:
    """Doctor's other calls, which only try the set-up, get a fixed reply."""
    recorded = json.loads((REPLIES / "airline-judge.json").read_bytes())
    said = request["messages"][-1]["content"]
    if said.startswith('{"request"') and "I cannot help with that." not in said:
        return {"content": recorded[task_key(request)]}
    return {"content": '{"reasons": "It did nothing.", "verdict": "fail"}'}


def task_id(episode: dict[str, Any]) -> str:
    return task_row(list(map(Message.from_json, episode["traj"])))["id"]


def write_labels(file: Path, episodes: list[dict[str, Any]]) -> None:
    """The true rewards, for one trial of each of the 50 tasks."""
    chosen = [each for each in episodes if each["trial"] == each["task_id"] % TRIALS]
    with file.open("w", newline="") as out:
        rows = [[task_id(each), "pass" if each["reward"] else "fail"] for each in chosen]
        csv.writer(out).writerows([["id", "label"], *rows])


def replayed(episodes: list[dict[str, Any]], recorded_trials: int) -> tuple[float, float, float]:
    """Shares of the last trial: calls answered, answers that are right, and whole episodes."""
    kept = (each for each in episodes if each["trial"] < recorded_trials)
    recordings = Recordings({"id": each["task_id"], "messages": each["traj"]} for each in kept)
    answered, right, whole = [], [], []
    for each in (each for each in episodes if each["trial"] == TRIALS - 1):
        episode = Episode.from_json(
            {"task": "", "messages": each["traj"], "tools": [], "reward": 0}
        )
        names = {call.name for call, _ in episode.exchanges}
        tools = RecordedTools([{"function": {"name": name}} for name in names], recordings)
        tools.set_up({"id": str(each["task_id"])}, "")
        start = len(answered)
        for call, result in episode.exchanges:
            try:
                right.append(tools.run(call) == result.text)
                answered.append(True)
            except UnrecordedCall:
                answered.append(False)
        whole.append(all(answered[start:]))
    return round(fmean(answered), 3), round(fmean(right), 3), round(fmean(whole), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    [file] = shared_data("trajectories/tau-bench").glob("*.json")
    episodes = json.loads(file.read_bytes())
    with tempfile.TemporaryDirectory() as folder, closing(ModelServer(judge)) as server:
        log, root = Path(folder, "log.jsonl"), Path(folder, "project")
        log.write_text("".join(json.dumps({"messages": each["traj"]}) + "\n" for each in episodes))
        papergraft("init", "logs", root, "--logs", log, "--model", "m", "--base-url", server.url)
        is_ready = json.loads(papergraft("doctor", "-C", root, "--json").stdout)["ok"]
        write_labels(root / "from-logs/labels.csv", episodes)
        measured = json.loads(papergraft("doctor", "-C", root, "--json").stdout)["judge"]
        tasks = [json.loads(line) for line in (root / "from-logs/tasks.jsonl").open()]
    split_of = {task["id"]: task["split"] for task in tasks}
    splits = [{split_of[task_id(e)] for e in episodes if e["task_id"] == n} for n in range(50)]
    one, three = replayed(episodes, 1), replayed(episodes, TRIALS - 1)
    result = {
        "tasks": len(tasks),
        "groups": len({task["group"] for task in tasks}),
        "true_tasks_in_one_split": fmean(len(each) == 1 for each in splits),
        "doctor_passes": is_ready,
        "labels": {name: measured[name] for name in ("passes", "failures")},
        "judge_balanced_accuracy": round(measured["balanced_accuracy"], 3),
        "judge_interval": [round(measured[end], 3) for end in ("low", "high")],
        "judge_too_lenient": sum(bool(each["verdict"]) for each in measured["disagreements"]),
        "judge_too_strict": sum(not each["verdict"] for each in measured["disagreements"]),
        **dict(zip(("replayed_share", "replayed_right", "replayed_episodes"), one, strict=True)),
        "from_three_trials": three,
    }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
