"""Projects around the built-in model, for the benchmarks that run it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from papergraft.flows.demo import make_project


@contextmanager
def folder(keep: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield keep or Path(scratch)


def project(root: Path, seed: int, tokens: int = 32, **sections: Any) -> Path:
    """One that is already there is kept, so a benchmark resumes."""
    if not root.exists():
        make_project(root, seed)
    config = {
        "format": 1,
        "seed": seed,
        "models": {
            "task": {"name": "builtin", "request": {"temperature": 0, "max_tokens": tokens}}
        },
        "papers": {"source": "catalogue"},
        "gate": {"trials": 1},
    }
    (root / "papergraft.toml").write_text(tomli_w.dumps(config | sections))
    return root


def papergraft(*arguments: object) -> Any:
    command = [sys.executable, "-m", "papergraft", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
