"""A grader: the last number in the answer is the expected one."""

import re


def grade(task, run):
    numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", run["answer"])
    return bool(numbers) and float(numbers[-1].replace(",", "")) == float(task["expected"])
