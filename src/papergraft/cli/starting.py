"""The init and doctor commands."""

import json
import shlex
import textwrap
from pathlib import Path

from typer import Exit

from papergraft.cli.output import show
from papergraft.config import BUILTIN_MODEL, FORMAT
from papergraft.config_file import validated
from papergraft.errors import InputError
from papergraft.flows.doctor import Doctor
from papergraft.flows.scaffold import benchmarks, require_new, scaffold
from papergraft.harness import Json
from papergraft.project import Project
from papergraft.sandbox.datasets.steerbench import read_scenarios

_PAPERS = {
    "name": "gpt-5.4-mini",
    "base_url": "https://api.openai.com/v1",
    "api_key_env": "OPENAI_API_KEY",
}


def run_init(
    route: str,
    root: Path,
    model: Json,
    source: str | None,
    data: Path | None,
    paper: bool,
    as_json: bool,
) -> None:
    benchmark = route in ("tau2", "appworld")
    for flag, wrong in [
        ("--source is for tau2", source and route != "tau2"),
        ("--data is for appworld and steering", data and route not in ("appworld", "steering")),
        ("--paper is for tau2 and appworld", paper and not benchmark),
    ]:
        if wrong:
            raise InputError(f"{flag}. Leave it out.")
    require_new(root)
    model = _model(model, benchmark, paper)
    values: Json = {}
    if route == "tau2":
        values = benchmarks.install_tau2(root, source or "upstream")
    elif route == "appworld":
        values = benchmarks.install_appworld(root, data)
    elif route == "steering":
        if not data:
            raise InputError("Name the folder of scenarios with --data.")
        read_scenarios([data])
        values = {"data": json.dumps(str(data.absolute()), ensure_ascii=False)}
    files = scaffold(root, route, model, paper, values)
    there = "" if root == Path() else f" -C {shlex.quote(str(root))}"
    lines = [
        *(f"{'Wrote' if new else 'Kept your'} {root / name}" for name, new in files.items()),
        "",
        "Next:",
        f"  papergraft doctor{there}",
        f"  papergraft sweep{there}",
    ]
    written = [name for name, new in files.items() if new]
    show({"written": written, "kept": sorted(files.keys() - set(written))}, lines, as_json)


def _model(given: Json, benchmark: bool, paper: bool) -> Json:
    if not given and benchmark and not paper:
        raise InputError(
            "This benchmark is beyond the built-in model. Name yours with --model, --base-url and "
            "--key-env, or take the paper's with --paper."
        )
    if given and "name" not in given:
        raise InputError("Also give the model's name, with --model.")
    model = given or (_PAPERS if paper else BUILTIN_MODEL)
    draft = {"format": FORMAT, "models": {"task": model}, "environment": {"use": "desk"}}
    if validated(draft, "--model and --base-url").models.task.size and not benchmark:
        return {**BUILTIN_MODEL, **model}
    return model


def run_doctor(root: Path, most: int, as_json: bool) -> None:
    doctor, checks = Doctor(Project.open(root), most), []
    for check in doctor.checks():
        checks.append(check)
        if not as_json:
            message = textwrap.indent(check.message, " " * 26).lstrip()
            show({}, [f"{check.level:<9}{check.name:<17}{message}"], False)
    ok = all(check.level != "failed" for check in checks)
    data = {
        "ok": ok,
        "checks": [check.model_dump() for check in checks],
        "free_tasks": doctor.free_tasks,
        "plan": doctor.plan and doctor.plan.model_dump(exclude={"gate_share"}),
    }
    closing = "Ready for `papergraft sweep`." if ok else "Fix what failed, and run this again."
    show(data, ["", closing], as_json)
    raise Exit(0 if ok else 1)
