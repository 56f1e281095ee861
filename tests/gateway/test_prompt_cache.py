"""The local servers' shared prompt cache, with servers that save and restore like llama.cpp."""

import json
import os
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from papergraft.gateway import prompt_cache
from papergraft.gateway.prompt_cache import PromptCache, folder_of_files
from support.server import Loopback


class Slot(Loopback):
    """Its state is the text that it last read."""

    def __init__(self):
        self.state, self.status, self.files = "", 200, []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                outer.files.append(file := Path(folder_of_files(), body["filename"]))
                if self.path == "/slots/0?action=save":
                    file.write_text(outer.state)
                elif self.path == "/slots/0?action=restore":
                    outer.state = file.read_text()
                outer.send(self, outer.status, {}, b"{}")

        super().__init__(Handler)


@pytest.fixture
def slots():
    with closing(Slot()) as one, closing(Slot()) as other:
        yield {one.url: one, other.url: other}


@pytest.fixture
def cache(slots):
    with closing(PromptCache(slots, "key")) as opened:
        yield opened


def request(text):
    return {"messages": [{"role": "user", "content": text}]}


def read(cache, slots, text):
    """Returns what the server held when the request reached it."""
    with cache.server_for(request(text)) as address:
        held, slots[address].state = slots[address].state, text
    return held


def test_a_prompt_that_one_server_read_is_there_for_the_other(cache, slots):
    read(cache, slots, "a" * 500)
    with cache.server_for(request("a" * 500)) as busy:
        assert slots[busy].state == "a" * 500
        assert read(cache, slots, "a" * 500 + " and more") == "a" * 500


def test_the_state_that_shares_the_longest_start_is_restored_and_is_not_used_up(cache, slots):
    texts = ["policy " * 50 + letter * 500 for letter in "bdca"]
    for text in texts:
        read(cache, slots, text)
    for text in texts * 2:
        assert read(cache, slots, text[:-50] + "!") in (text, text[:-50] + "!")


def test_a_conversation_returns_to_its_server_with_no_copying(cache, slots):
    with cache.server_for(request("Hello")) as one, cache.server_for(request("Bye")) as other:
        assert one != other
    for text, address in [("Bye now", other), ("Hello again", one), ("Hello again, you", one)]:
        with cache.server_for(request(text)) as chosen:
            assert chosen == address
    assert not any(slot.files for slot in slots.values())


@pytest.mark.parametrize(("limit", "value"), [("MOST_PROMPTS", 2), ("BYTES_PER_SERVER", 600)])
def test_past_a_limit_the_longest_unused_goes_but_its_file_stays_ours(
    slots, monkeypatch, limit, value
):
    monkeypatch.setattr(prompt_cache, limit, value)
    with closing(PromptCache(slots, "key")) as cache:
        for letter in "abacadae":
            read(cache, slots, letter * 500)
        files = {file for slot in slots.values() for file in slot.files}
        assert sorted(file.read_text()[:1] for file in files) == ["", "a", "e"]
        assert all("memfd:prompt" in os.readlink(file) for file in files)
    assert not any(file.exists() and "memfd:prompt" in os.readlink(file) for file in files)


def test_a_failed_request_frees_its_server_and_saves_nothing(cache, slots):
    for _ in range(3):
        with pytest.raises(KeyError), cache.server_for(request("a" * 500)):
            raise KeyError
    assert not any(slot.files for slot in slots.values())


def test_after_a_failed_copy_requests_go_on_and_no_state_is_trusted(cache, slots, caplog):
    for slot in slots.values():
        slot.status = 500
    for letter in "abca":
        held = read(cache, slots, letter * 500)
    assert held != "a" * 500
    assert sum(len(slot.files) for slot in slots.values()) == 1
    assert caplog.text.count("it will be slower") == 1
