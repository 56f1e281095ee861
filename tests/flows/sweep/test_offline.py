"""Sweeps on a machine that reaches neither Hugging Face nor arXiv."""

import json
from pathlib import Path

import pytest

from papergraft.flows.prompting import privacy
from papergraft.helpers import downloads
from support.projects import as_json, configure, module, papergraft


@pytest.fixture
def no_hub(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(downloads, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(downloads, "hf_hub_download", unreachable)
    privacy._dictionary.cache_clear()
    yield
    privacy._dictionary.cache_clear()


@pytest.fixture
def no_arxiv(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    archive.answer = lambda *_: (503, {}, b"")
    return {"papers": {}, "arxiv": {"url": archive.url, "interval_seconds": 0, "retries": 0}}


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["The embedding model", "arXiv"])
def test_with_no_coding_model_a_sweep_goes_on(project, server, no_hub, no_arxiv, missing):
    (project / "own.py").write_text(module())
    source = no_arxiv if missing == "arXiv" else {"papers": {"source": "catalogue"}}
    candidates = {"library": ["call_repair"], "files": ["own.py"]}
    configure(project, server.url, candidates=candidates, **source)
    result = as_json("sweep", cwd=project)
    [notice] = result["notices"]
    assert result["added"] == ["call_repair"]
    assert notice.startswith(missing) and notice in Path(result["report"]).read_text()


@pytest.mark.parametrize("need", ["Choosing papers", "HTTP 503"])
def test_what_is_truly_needed_is_missed_before_any_episode(
    project, server, no_hub, no_arxiv, need, monkeypatch
):
    model = {"name": "clerk", "base_url": server.url}
    sections = {"models": {"task": model, "coding": model}, **no_arxiv}
    if need == "HTTP 503":
        monkeypatch.setattr(downloads, "hf_hub_download", lambda *_, **__: "downloaded")
    configure(project, server.url, **sections)
    assert need in papergraft("sweep", cwd=project, code=1).stderr
    assert "parcel" not in json.dumps(server.requests)


@pytest.mark.slow
def test_a_fit_that_cannot_embed_stops_the_sweep_and_is_not_blamed(project, server, no_hub):
    (project / "own.py").write_text(module(top="def fit(t): return t.embed(['a'])"))
    configure(project, server.url, candidates={"library": False, "files": ["own.py"]})
    assert "huggingface.co" in papergraft("sweep", cwd=project, code=1).stderr
    [sweep] = as_json("status", cwd=project)["sweeps"]
    assert (sweep["state"], sweep["stages"][-1]) == ("unfinished", "implement")


def test_without_the_tokenizer_the_privacy_check_still_finds_names(no_hub):
    private = privacy.PrivateText(["Write to Quillfeather, at quillfeather dot test."])
    assert private.found("NAME = 'quillfeather'") == ["quillfeather"]
