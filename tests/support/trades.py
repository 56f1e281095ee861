"""Whole sweeps of a few one-line candidates."""

from support.projects import as_json, make_project, module

# This strategy takes the highest reward, so only the gate stands in the way.
BLIND = {"strategy": "published", "trials": 1}


def swept(folder, server, environment, search, **candidates):
    files = {f"{name}.py": module(body, name=name) for name, body in candidates.items()}
    root = make_project(
        folder,
        server.url,
        environment=environment,
        candidates={"library": False, "files": [*files]},
        search=search,
        gate={"trials": 1},
    )
    rows = (f"Job {n},4,{'yes' if n % 5 else 'no'}\n" for n in range(100))
    files["tasks.csv"] = "input,expected,infeasible\n" + "".join(rows)
    for name, text in files.items():
        (root / name).write_text(text)
    return as_json("sweep", cwd=root)


def always(text, cue="Job"):
    """The sanity checks' own scenes lack the cue, so the module passes them."""
    return f"return Proposal({text!r}) if {cue!r} in step.task else self.inner.decide(step)"
