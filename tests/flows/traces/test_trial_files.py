"""What `evaluate --output` writes, and `compare` reads."""

import csv

from papergraft.cli.measure import write_trials
from papergraft.flows.stats.trials import Trial, read_trials

TASKS = ["=1+1", "007", "12", "3-4", 'Zoë, "the" second']


def test_a_csv_of_trials_is_read_back_and_holds_no_formula(tmp_path):
    rows = [{"task_id": task, "group": "", "reward": 0.5, "status": "failed"} for task in TASKS]
    rows.append({"task_id": "a", "group": "-g", "reward": None, "reason": "@SUM(A1)\nagain"})
    for name in ("o.csv", "o.jsonl"):
        write_trials(tmp_path / name, rows)
        expected = [*(Trial(task, "", 0.5) for task in TASKS), Trial("a", "-g", None)]
        assert read_trials(tmp_path / name) == expected
    with (tmp_path / "o.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = list(csv.DictReader(file))
    assert [row["task_id"] for row in cells[:4]] == ["\t=1+1", "\t007", "12", "\t3-4"]
    assert cells[-1]["reason"] == "\t@SUM(A1)\nagain"
