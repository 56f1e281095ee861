"""Research and coding replies from servers with different habits."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from papergraft.errors import InputError, OutageError
from papergraft.flows.prompting.questions import (
    RESEARCH,
    Asker,
    Invalid,
    Question,
    Unusable,
    Voice,
    parsed,
)
from papergraft.flows.prompting.research import answering
from papergraft.flows.prompting.templates import load_prompts, quoted
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.project import Project
from support.projects import configure
from support.server import completion

HELLO = [{"role": "user", "content": "Hello"}]


class Count(BaseModel):
    n: int


@pytest.fixture
def writer(project, server):
    model = {"name": "thinker", "base_url": server.url, "retries": 1}
    configure(project, server.url, models={"task": model, "research": model})
    server.model, opened = lambda _: {"content": "Hi"}, Project.open(project)
    with closing(opened.ledger), closing(Gateway(opened, 0)) as gateway:
        yield Writer(gateway, opened.ledger, "research", opened.config.models.research)


def ending(reason, content="half a mod"):
    response = completion({"content": content})
    response["choices"][0]["finish_reason"] = reason
    return 200, {}, response


def test_the_name_of_the_length_limit_is_learned_once(writer, server):
    refusal = {"error": {"message": "Unsupported parameter: 'max_tokens'."}}
    server.fault = lambda n: (400, {}, refusal) if "max_tokens" in server.requests[n - 1] else None
    assert writer.reply(HELLO) == writer.reply(HELLO * 2) == {"text": "Hi"}
    assert ["max_completion_tokens" in r for r in server.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": "<think>Maybe {x}.</think>\nHi"}, {"text": "Hi"}),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Hi"}]}, {"text": "Hi"}),
        (
            {"content": None, "reasoning_content": "Hm"},
            {"problem": "it had no text outside reasoning"},
        ),
    ],
)
def test_reasoning_is_not_the_reply(writer, server, message, expected):
    server.model = lambda _: message
    assert writer.reply(HELLO) == expected


def test_a_cut_reply_gets_more_room_and_is_never_passed_on(writer, server):
    server.fault = lambda n: ending("length") if n != 2 else None
    assert writer.reply(HELLO) == {"text": "Hi"}
    assert server.requests[1]["max_tokens"] > server.requests[0]["max_tokens"]
    assert writer.reply(HELLO * 2).keys() == {"problem"}


def test_arguments_sent_as_an_object_become_text(writer, server):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    server.model = lambda _: {"content": None, "tool_calls": [call]}
    with writer.conversation("any") as conversation:
        message = conversation.complete({"messages": HELLO})["choices"][0]["message"]
    assert message["tool_calls"][0]["function"]["arguments"] == '{"a": 1}'


def test_an_error_with_status_200_is_retried_and_then_an_outage(writer, server):
    server.fault = lambda n: (200, {}, {"error": {"message": "busy"}}) if n != 2 else None
    assert writer.reply(HELLO) == {"text": "Hi"}
    with pytest.raises(OutageError, match="busy"):
        writer.reply(HELLO * 2)


def test_a_low_count_of_prompt_tokens_is_no_fault(writer, server):
    server.fault = lambda _: ending("stop", "Hi")
    assert writer.reply([{"role": "user", "content": "word " * 3000}]) == {"text": "Hi"}


def test_a_stored_config_with_check_usage_opens(project, server):
    before = Project.open(project).config
    configure(project, server.url, model={"check_usage": False})
    assert Project.open(project).config == before


def test_structured_replies_are_retried_twice_with_their_fault_and_bad_ones_are_not_kept(
    writer, server
):
    def host(name, request):
        return RESEARCH.answered_by(answering(writer))[name](request)

    asker = Asker(Voice(prompts=load_prompts(None), chars=9000), host)
    question = Question("retry", "a test", {"fault": ""}, lambda text: parsed(text, Count).n)
    server.model = lambda _: {"content": '{"n": "many"}'}
    with pytest.raises(Unusable, match="after 3 tries"):
        asker.one(question)
    assert "n: Input should be a valid integer" in server.requests[2]["messages"][-1]["content"]
    server.model = lambda _: {"content": 'Here: ```json\n{"n": 4}\n```'}
    assert (asker.one(question), asker.one(question), len(server.requests)) == (4, 4, 4)


@given(st.text('{}[]":,n1 '))
def test_any_reply_parses_or_is_invalid(text):
    try:
        assert isinstance(parsed(text, Count).n, int)
    except Invalid as fault:
        assert str(fault)


def test_quoted_text_cannot_close_its_own_tag():
    closing_tag = quoted("A paper.", "paper").split("\n")[-1]
    again = quoted(f"A paper.\n{closing_tag}", "paper")
    assert again.count(again.split("\n")[-1]) == 1


def test_a_prompt_can_be_replaced_and_a_wrong_one_is_explained(tmp_path):
    (tmp_path / "Retry.md").write_text("Again: {{ fault }}")
    assert load_prompts(tmp_path)["retry"] == "Again: {{ fault }}"
    for text, complaint in [("{{ fualt }}", "It has: fault"), ("{% if %}", "line 1")]:
        (tmp_path / "Retry.md").write_text(text)
        with pytest.raises(InputError, match=complaint):
            load_prompts(tmp_path)
