"""The compare command."""

from pathlib import Path

from papergraft.cli.output import show
from papergraft.errors import InputError
from papergraft.flows.promote.gate import compare
from papergraft.flows.promote.rules import broken_guards
from papergraft.flows.promote.tables import Scale, read_trials
from papergraft.flows.promote.wording import describe, rate_rows, reasons


def run_compare(
    base: Path,
    new: Path,
    scale: Scale,
    alpha: float,
    min_gain: float,
    guards: list[str],
    as_json: bool,
) -> None:
    before, after = read_trials(base, scale), read_trials(new, scale)
    gate = compare(before, after, alpha, min_gain)
    if unknown := sorted(set(guards) - {trial.task for trial in before}):
        raise InputError(f"--guard names {unknown[0]}, which is in neither file. Fix the id.")
    if broken := list(broken_guards([trial for trial in before if trial.task in guards], after)):
        gate = gate.model_copy(update={"promote": False, "vetoes": [*gate.vetoes, *broken]})
    refusal = "No change: vetoed." if gate.vetoes else "No change: no confirmed gain."
    lines = ["Promote: the gain is confirmed." if gate.promote else refusal, describe(gate)]
    lines += [f"{label}: {old} to {now}." for label, old, now in rate_rows(gate)]
    show(gate.model_dump(), [*lines, *reasons(gate)], as_json)
