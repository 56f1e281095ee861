"""One harness on several models."""

from papergraft.flows.candidates.library import library
from support.projects import as_json, commit_harness, configure, papergraft
from support.server import clerk


def test_a_cheap_model_with_the_harness_is_set_beside_a_dear_one_without(project, server):
    def model(request):
        reply = clerk(request)
        for call in reply.get("tool_calls", ()) if request["model"] == "dear" else ():
            call["function"]["name"] = "send_parcel"
        return reply

    server.model = model
    dear = {"name": "dear", "base_url": server.url, "input_price": 10}
    configure(project, server.url, model={"input_price": 1}, transfer={"big": dear})
    assert "is the baseline" in papergraft("transfer", cwd=project, code=2).stderr
    commit_harness(project, library()["call_repair"].source)
    found = as_json("transfer", cwd=project)
    assert [(r["model"], r["harness"], round(r["reward"], 2)) for r in found["rows"]] == [
        *[("task", False, 0.33), ("task", True, 1)],
        *[("big", False, 1), ("big", True, 1)],
    ]
    [swap] = found["swaps"]
    assert (swap["cheap"], swap["dear"], round(swap["saving"], 2)) == ("task", "big", 0.9)
    assert (swap["gain"], swap["matches"]) == (0, False)  # Twelve tasks cannot rule out a loss.
