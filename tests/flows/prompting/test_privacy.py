"""What is masked, and what reaches models, queries, modules, artifacts and pull requests."""

import json

import pytest

from papergraft.config import Fit, Limits
from papergraft.flows.prompting.privacy import PrivateText
from papergraft.harness import Message
from papergraft.harness.bundle import Entry
from papergraft.helpers.masking import masked
from papergraft.sandbox.hosts.fitting import Experience, fit_entry
from support.planted import HOARDER, REGULAR, found_in, plant, sweep
from support.projects import as_json, configure
from support.scribe import scribe

CARD, KEY = "4111 1111 1111 1111", "sk-proj-" + "a1B2c3D4" * 4


@pytest.mark.parametrize("seed", range(10))
def test_every_secret_and_personal_number_is_masked_even_inside_json_text(seed):
    planted = plant(seed)
    sentences = [each.sentence for each in planted]
    for texts in (sentences, [json.dumps({"log": f"Note:\n{each}"}) for each in sentences]):
        assert {each.kind for each in found_in(planted, masked(texts))} == set(REGULAR)
    assert all(map(json.loads, masked(texts)))
    for_a_judge = [masked(each, long_numbers=False) for each in sentences]
    assert {each.kind for each in found_in(planted, for_a_judge)} <= {*REGULAR, "account"}


@pytest.mark.parametrize(
    "text",
    [
        "Refund $1,250.50 on order 48213, placed 2026-01-15 at 10:30, or 15.01.2026.",
        "It was worth $291.50. 118 boxes cost $1,250,000.75.",
        "Pi is 3.14159265, and the budget is 2500000.",
        "Call getUserAccountBalanceById, then get_weather_forecast_v2_daily.",
        "The password is incorrect, and the token was expired. Reset my password to continue.",
        "See https://docs.example.org/guides/getting-started/index.html or report_2026_q1_v2.pdf",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked(text) == text


def test_a_value_keeps_its_stand_in_and_its_type():
    said = "Reach me on +1 415 555 0134 or ann@mail.example. My password is sunshine7."
    call = {"phone": 4155550134, "to": "Ann@mail.example", "login": ["sunshine7"], "pin": 4821}
    text, arguments = masked([said, call])
    assert f"or {arguments['to']}. My password is {arguments['login'][0]}." in text
    assert (arguments["phone"], arguments["pin"] != 4821) == (9000000001, True)
    assert "+9 000 000 0001" in text
    key = "-----BEGIN RSA PRIVATE KEY-----\nMIIE\nabcd\n-----END RSA PRIVATE KEY-----"
    assert "abcd" not in masked(key) and "hunter2" not in masked("postgres://me:hunter2@db/x")


def test_a_secret_cannot_rewrite_other_text():
    turns = [{"role": "user", "content": f"{CARD}, password: user"}, {"content": "PIN: 4111"}]
    assert masked(turns)[0] == {
        "role": "user",
        "content": "9000 0000 0000 0001, password: masked-1",
    }


def test_a_range_of_years_is_no_personal_number():
    seasons = "The 2021/2022 season, the years 1990-2005, and 1914 - 1918."
    assert masked(seasons) == seasons
    assert masked("Call 2021-2022-77") != "Call 2021-2022-77"


def test_a_judge_still_sees_the_numbers_of_a_sum():
    sum_ = "1234567 + 7654321 = 8888888"
    assert masked(sum_, long_numbers=False) == sum_ != masked(sum_)


def test_a_name_of_common_words_and_a_round_number_are_found_in_a_module():
    private = PrivateText(["Will Long here, on account 48213700."])
    source = "# This will long be kept.\nOWNER, ACCOUNT = 'Will Long', 48213700"
    assert private.found(source) == ["48213700", "will long"]


def test_audit_masks_a_log_before_the_research_model_reads_it(project, server):
    model = {"name": "scripted", "base_url": server.url}
    configure(project, server.url, models={"task": model, "research": model})
    server.model = scribe
    said = [("system", f"Use {KEY}."), ("user", f"Pay with {CARD}."), ("assistant", "No.")]
    episode = {"reward": 0, "messages": [{"role": r, "content": text} for r, text in said]}
    (project / "log.jsonl").write_text(json.dumps(episode))
    as_json("audit", "log.jsonl", cwd=project)
    sent = str(server.requests)
    assert "Pay with 9000 0000 0000 0001" in sent and "Use masked-1" in sent
    assert CARD not in sent and KEY not in sent


def test_an_artifact_holds_no_secret_of_a_policy_or_a_task_id():
    messages = [Message("system", f"Use {KEY}."), Message("user", f"Pay with {CARD}.")]
    episode = {"messages": [each.to_json() for each in messages], "tools": [], "reward": 1}
    experience = Experience(
        {"ann@mail.example": lambda: episode, "t2": lambda: episode}, None, None
    )
    artifact = fit_entry(Entry(HOARDER), experience, Fit(), Limits()).artifact
    assert artifact["source_tasks"][1] == "t2" and "Pay with 9000" in str(artifact)
    assert not any(value in str(artifact) for value in (KEY, CARD, "ann@"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "roles", [("research", "coding"), pytest.param(("coding",), marks=pytest.mark.long)]
)
def test_no_planted_value_leaves_a_sweep_and_the_writers_see_the_facts(tmp_path, roles):
    reached, facts = sweep(tmp_path, [*plant()[:40], *plant()[-3:]], roles)
    assert not any(reached.values()), reached
    # With no model to list the people, the uncommon words of an error are replaced too.
    assert facts.pop("error text") == 1 or "research" not in roles
    assert set(facts.values()) == {1}
