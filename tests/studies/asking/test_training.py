"""Training with real torch and the real local server, on a tiny model with random weights."""

import json
import site
import subprocess
import sys
import venv
from contextlib import closing

import pytest
from platformdirs import user_cache_path

from papergraft.config import LOCAL_MODELS
from papergraft.gateway import weights
from papergraft.gateway.gateway import Gateway
from papergraft.project import Project
from support.projects import as_json, configure, make_project, papergraft

PACKAGES = ("torch==2.13.0", "transformers==5.27.1", "peft==0.22.0")
ASKING = {
    "environment": {"use": "desk", "settings": {"vague": 0.5, "wordings": 20}},
    "clarification": {"cost": 0.2},
    "candidates": {"settings": {"ask_controller": {"list_with_model": False}}},
    "fit": {"forks": 10},
}
HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture(scope="module")
def extra():
    """The train extra, installed apart and kept between runs."""
    home = user_cache_path("papergraft/tests") / "-".join(PACKAGES).replace("==", "-")
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        install = [home / "bin/pip", "install", "--quiet", "--no-compile", *PACKAGES]
        subprocess.run(install, check=True)
        (home / "installed").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        site.addsitedir(str(next(home.glob("lib/*/site-packages"))))
        from papergraft.studies.asking.cleat import policy

        policy.torch.set_num_threads(1)
        yield policy


@pytest.fixture(scope="module")
def tiny(extra, tmp_path_factory):
    """A Hugging Face folder, with the same model as tiny.gguf."""
    folder, files = (
        tmp_path_factory.mktemp("tiny"),
        weights.published_files(LOCAL_MODELS["builtin"]),
    )
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = json.loads(files["config.json"].read_bytes()) | sizes | heads
    extra.torch.manual_seed(0)
    model = extra.transformers.LlamaForCausalLM(extra.transformers.LlamaConfig(**config))
    model.to(extra.torch.bfloat16).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes(files[name].read_bytes())
    weights._convert({name: folder / name for name in files}, folder / "tiny.gguf")
    return folder


def tiny_project(root, tiny, **model):
    request = {"temperature": 0, "max_tokens": 3}
    task = {"name": str(tiny / "tiny.gguf"), "request": request, **model}
    return make_project(root, "http://127.0.0.1", **ASKING, models={"task": task})


def lesson(extra, good, bad):
    rollouts = [
        extra.Rollout(0, [extra.Reply(HELLO, text)], 0.5, extra.Advantage(0, advantage))
        for text, advantage in ((good, 1), (bad, -1))
    ]
    return extra.Lesson([], rollouts)


@pytest.mark.long
@pytest.mark.parametrize("layers", [None, 1])
def test_replies_that_share_a_start_score_as_each_would_alone(extra, tiny, layers):
    torch, auto = extra.torch, extra.transformers
    tokenizer = auto.AutoTokenizer.from_pretrained(tiny)
    model = auto.AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.float32)
    later = [*HELLO, {"role": "assistant", "content": "Good day"}, *HELLO]
    replies = [extra.Reply(HELLO, "Good day"), extra.Reply(HELLO, "Good night", ended=False)]
    replies += [extra.Reply(later, "Bye"), extra.Reply(HELLO, "")]
    policy = extra.Policy(tiny, layers, 0.01, 0)
    torch.set_float32_matmul_precision("highest")
    scores = policy.log_probabilities(replies)
    for reply, score in zip(replies, scores, strict=True):
        prompt = tokenizer.apply_chat_template(reply.prompt, add_generation_prompt=True)[
            "input_ids"
        ]
        said = tokenizer.encode(reply.text + tokenizer.eos_token * reply.ended)
        alone = model(torch.tensor([prompt + said])).logits[0].log_softmax(-1)
        wanted = [alone[len(prompt) - 1 + n, token].item() for n, token in enumerate(said)]
        assert score.tolist() == pytest.approx(wanted, abs=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("advantage", "ratio", "pull"), [(1, 1, 1), (1, 1.3, 0), (-1, 1.3, -1.3), (-1, 0.7, 0)]
)
def test_the_gradient_stops_once_a_reply_has_moved_far_enough(extra, advantage, ratio, pull):
    now = extra.torch.tensor([1.0, ratio]).log().requires_grad_()
    rollout = extra.Rollout(0, [], 0.5, extra.Advantage(3, advantage))
    extra.clipped_loss(rollout, now, now.detach() * 0, now.detach()).backward()
    assert (-now.grad).tolist() == pytest.approx([3, pull])


@pytest.mark.long
def test_the_server_gives_what_was_learned_as_torch_does(extra, tiny, tmp_path):
    policy, plain = (extra.Policy(tiny, 2, 0.01, 0) for _ in range(2))
    for _ in range(10):
        policy.update([[lesson(extra, "apple", "stone")]])
    policy.export(tmp_path / "adapter.gguf")

    def rise(text):
        reply = extra.Reply(HELLO, text)
        before, after = (each.log_probabilities([reply])[0] for each in (plain, policy))
        return (after - before).sum().item()

    assert rise("apple") > 0 > rise("stone")
    project = Project.open(tiny_project(tmp_path / "project", tiny, adapter="../adapter.gguf"))
    request = {"model": "", "messages": HELLO, "temperature": 0, "max_tokens": 1, "logprobs": True}
    with closing(Gateway(project, 0)) as gateway:
        [served] = gateway.uncached("task", request).response["choices"][0]["logprobs"]["content"]
        identity = gateway.identity("task")
        plain.export(tmp_path / "adapter.gguf")
        assert gateway.identity("task") != identity
    reply = extra.Reply(HELLO, served["token"], ended=False)
    before, after = (each.log_probabilities([reply])[0].item() for each in (plain, policy))
    assert served["logprob"] == pytest.approx(after, abs=0.02)
    assert served["logprob"] != pytest.approx(before, abs=0.1)


@pytest.mark.long
def test_a_run_resumes_to_the_same_adapter_and_no_gain_writes_nothing(extra, tiny, tmp_path):
    options = ["--tasks", 2, "--rate", 0.01, "--weights", tiny]
    root = tiny_project(tmp_path, tiny)
    from papergraft.studies.asking.cleat.training import Run, Schedule

    def adapter(batches):
        schedule = Schedule(batches=batches, tasks=2, rate=0.01)
        return Run(Project.open(root), schedule, tiny).train().adapter

    straight = adapter(2).read_bytes()
    [checkpoint] = root.glob(".papergraft/training/*/checkpoint.pt")
    checkpoint.unlink()
    halfway = adapter(1).read_bytes()
    done = as_json("train", "--batches", 2, *options, cwd=root)
    assert checkpoint.with_name("adapter.gguf").read_bytes() == straight != halfway
    assert (done["promoted"], done["gate"]["objective"]) == (False, "net_reward")
    assert not (root / "trained").exists()
    assert Project.open(root).ledger.confirm_uses(before="")
    refusal = papergraft("train", "--batches", 1, *options, cwd=root, code=2)
    assert "already had 2 batches" in refusal.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("sections", "remedy"),
    [
        ({}, "needs [clarification]"),
        (ASKING, "needs a local task model"),
        (ASKING | {"models": {"task": {"name": "mine.gguf"}}}, "with --weights"),
        (ASKING | {"models": {"task": {"name": "builtin", "adapter": "a"}}}, "Remove adapter"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_remedy(
    extra, project, server, sections, remedy
):
    configure(project, server.url, **sections)
    assert remedy in papergraft("train", cwd=project, code=2).stderr


def test_without_the_extra_it_says_how_to_install_it(project):
    assert '".[train]"' in papergraft("train", cwd=project, code=1, real=True).stderr
