"""A grader: the answer is the expected JSON object, apart from key order and letter case."""

import json


def grade(task, run):
    try:
        answer = json.loads(run["answer"])
    except ValueError:
        return False
    return isinstance(answer, dict) and _plain(answer) == _plain(task["expected"])


def _plain(record):
    return {key: str(value).strip().lower() for key, value in record.items()}
