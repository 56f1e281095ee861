import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.flows.candidates.folders import write_folder
from papergraft.harness import Call, Harness, HarnessError, Message, Profile, load_harness
from papergraft.harness.bundle import Bundle, Entry, read_folder
from papergraft.harness.messages import without_orphans
from support.projects import REPOSITORY, module
from support.server import completion

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def step(*sources, request=HELLO, state=None, reply=None, **profile):
    sent = []

    def model(body):
        sent.append(body)
        return completion(reply or {"content": "Hi"})

    harness = Harness(Bundle(tuple(map(Entry, sources))))
    return harness.step(request, model, state, Profile(**profile)), sent


def test_the_baseline_passes_request_and_reply_through_untouched():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x":1 }'}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    request = {
        "model": "m",
        "vendor_field": {"a": 1},
        "tool_choice": "auto",
        "tools": [{"type": "function", "function": {"name": "f", "strict": True}}],
        "messages": [
            {"role": "developer", "content": "Be brief", "name": "policy"},
            {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
            {"role": "assistant", "content": None, "tool_calls": [call], "reasoning": "Hm"},
            {"role": "tool", "tool_call_id": "a", "content": ""},
        ],
    }
    reply = {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None}
    result, sent = step(request=request, reply=reply)
    assert sent == [request]
    assert (result.message, result.kind) == (reply, "action")


def test_each_entry_wraps_the_one_before_it():
    def tagging(tag):
        return module(f"return Proposal(self.inner.decide(step).text + ' {tag}')", name=tag)

    assert step(tagging("a"), tagging("b"), tagging("c"))[0].message["content"] == "Hi a b c"
    with pytest.raises(HarnessError, match="3 entries"):
        step(*map(tagging, "abcd"))
    with pytest.raises(HarnessError, match="all different"):
        step(tagging("a"), tagging("a"))


def test_state_is_per_module_and_a_conversation_can_fork():
    def counter(name, by):
        body = f"step.state['n'] = step.state.get('n', 0) + {by}\nreturn self.inner.decide(step)"
        return module(body, name=name)

    sources = counter("ones", 1), counter("tens", 10)
    first = step(*sources)[0].state
    forks = [step(*sources, state=first)[0].state for _ in range(2)]
    assert first == {"workflow.0.ones": {"n": 1}, "workflow.1.tens": {"n": 10}}
    assert forks == [{"workflow.0.ones": {"n": 2}, "workflow.1.tens": {"n": 20}}] * 2


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("while True: step.ask()", "may call the model 6 times"),
        ("return 'Hi'", "must return one Proposal"),
        ("step.state['x'] = {1}\nreturn step.ask()", "only JSON"),
        (
            "step.ask(offer=Offer((Tool('mine'),)))\nreturn Proposal(calls=(Call('mine'),))",
            "own tool",
        ),
    ],
)
def test_the_loop_enforces_its_rules(body, complaint):
    with pytest.raises(HarnessError, match=complaint):
        step(module(body))


def test_a_proposal_says_what_kind_it_is():
    assert step(module("return Proposal('Which?', intent='question')"))[0].kind == "question"


@given(st.lists(st.booleans(), min_size=7, max_size=7))
def test_no_way_of_dropping_messages_leaves_an_orphan(keep):
    history = [
        Message("user", "Go"),
        Message("assistant", calls=(Call("f", id="a"), Call("g", id="b"))),
        Message("tool", "1", call_id="a"),
        Message("tool", "2", call_id="b"),
        Message("assistant", "More", calls=(Call("f", id="c"),)),
        Message("tool", "3", call_id="c"),
        Message("assistant", "Done"),
    ]
    kept = without_orphans([m for m, wanted in zip(history, keep, strict=True) if wanted])
    pairs = {"a": keep[1] and keep[2], "b": keep[1] and keep[3], "c": keep[4] and keep[5]}
    whole = [name for name, both in pairs.items() if both]
    assert [call.id for message in kept for call in message.calls] == whole
    assert [message.call_id for message in kept if message.role == "tool"] == whole


def test_a_folder_keeps_its_settings_artifact_and_identity(tmp_path):
    body = "return Proposal(f\"{self.settings['word']} {self.artifact}\")"
    source = module(body, card="settings={'word': 'default', 'deep': {}}")
    artifact = {"format": 1, "source_tasks": ["t"], "data": [1]}
    bundle = Bundle((Entry(source), Entry(source, {"word": "set", "deep": {"a": 1}}, artifact)))
    write_folder(bundle, tmp_path)
    assert load_harness(tmp_path).step(HELLO, None).message["content"] == "set [1]"

    for file in (path for path in tmp_path.rglob("*") if path.is_file()):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_folder(tmp_path).id == bundle.id
    (tmp_path / "workflow/probe-2.json").write_text(json.dumps({**artifact, "data": [2]}))
    assert read_folder(tmp_path).id != bundle.id


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ("format = 3", "Upgrade Papergraft"),
        ("", "format is 1"),
        ("format = 1\n[[tool]]", "not a slot"),
        ("format = 1\n[workflow]\nmodule = 'm.py'", r"Each \[\[workflow\]\] needs"),
        ("format = 1\n[[workflow]]\nmodule = '../m.py'", "outside the harness folder"),
        ("format = 1\n[[workflow]]\nmodule = 'gone.py'", "gone.py is missing"),
        ("format = 1\n[[tools]]\nmodule = 'm.py'", r"belongs under \[\[workflow\]\]"),
        ("format = 1\n[[workflow]]\nmodule = 'm.py'\nsettings = {x = 1}", "no setting 'x'"),
    ],
)
def test_a_bad_folder_is_explained(tmp_path, manifest, complaint):
    (tmp_path / "harness.toml").write_text(manifest)
    (tmp_path / "m.py").write_text(module())
    with pytest.raises(HarnessError, match=complaint):
        read_folder(tmp_path)


def test_the_harness_needs_only_the_standard_library():
    command = [sys.executable, "-S", "-c", "import papergraft.harness as h; print(h.Harness)"]
    done = subprocess.run(command, cwd=REPOSITORY / "src", capture_output=True, text=True)
    assert "Harness" in done.stdout, done.stderr


ASIDE = "step.ask([Message('user', 'Well?')])\n"


@pytest.mark.parametrize(
    ("slot", "body", "acts"),
    [
        ("workflow", "step.state['seen'] = 1\nreturn self.inner.decide(step)", False),
        ("workflow", "return step.ask()", False),
        ("workflow", "return step.ask(temperature=1)", True),
        ("workflow", "return Proposal('Hi')", True),
        ("workflow", "self.inner.decide(step)\nreturn self.inner.decide(step)", True),
        ("workflow", "return replace(self.inner.decide(step), text='Bye')", True),
        ("workflow", "return self.inner.decide(replace(step, prompt=step.prompt[::-1]))", True),
        ("workflow", "p = step.ask()\np.calls[0].arguments['x'] = 1.0\nreturn p", True),
        ("memory", "return []", False),
        ("memory", f"{ASIDE}return []", True),
        ("memory", "return [Evidence('A note')]", True),
        (
            "context",
            "return list(self.inner.compose(replace(step, messages=[*step.messages])))",
            False,
        ),
        ("context", "return self.inner.compose(step)[::-1]", True),
    ],
)
def test_the_loop_sees_which_modules_act(slot, body, acts):
    noter = module("return [Skill('s', 'Be kind.')]", name="noter", slot="skills")
    method = {"workflow": "decide", "memory": "recall", "context": "compose"}[slot]
    outer = module(f"return self.inner.{method}(step)", name="outer", slot=slot)
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    request = {**HELLO, "tools": [{"type": "function", "function": {"name": "f"}}]}
    sources = noter, module(body, slot=slot), outer
    result, _ = step(*sources, request=request, reply={"tool_calls": [call]})
    assert result.acted == (("noter", "probe") if acts else ("noter",))


def test_what_never_reaches_the_model_is_no_act():
    result, sent = step(module("return [Evidence(score=1)]", slot="memory"))
    assert (sent, result.acted) == ([HELLO], ())
