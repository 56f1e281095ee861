"""The search pays only for candidates that act on this agent's episodes."""

from support.projects import as_json, make_project


def test_modules_for_tools_are_no_candidates_for_an_agent_with_none(tmp_path, server):
    server.model = lambda _: {"content": "4"}
    idle = ["call_repair", "drop_failed_turns"]
    root = make_project(
        tmp_path, server.url, environment={"tasks": "tasks.csv"}, candidates={"library": idle}
    )
    splits = ["evolve", "search", *["confirm"] * 5]
    rows = (f"Job {n},{n},{split}\n" for n, split in enumerate(splits))
    (root / "tasks.csv").write_text("input,expected,split\n" + "".join(rows))
    assert as_json("sweep", cwd=root)["episodes"] == 1
    report = as_json("report", cwd=root)["markdown"]
    assert report.count("Left out: it never acted") == len(idle)
