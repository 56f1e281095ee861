"""For extraction: show the model a draft of the answer, from a small tagger fitted on the tasks."""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from typing import Any

from papergraft.harness import (
    Call,
    Card,
    Context,
    Episode,
    Json,
    Message,
    Setup,
    Step,
    Training,
    agent_key,
    expected_reply,
    similarities,
    without_people,
)

CARD = Card(
    name="field_draft",
    slot="context",
    origin="library",
    paper_id="2308.06165",
    paper_title="Task Conditioned BERT for Joint Intent Detection and Slot-filling",
    mechanism="Intent detection, then slot filling conditioned on it: where expected answers are "
    "JSON objects or calls whose values are copied from the request, a tagger learns to mark those "
    "values. Its result is shown after the request as a draft, and the model writes the answer.",
    departures="The paper fine-tunes BERT to give the answer. Ours is an averaged perceptron over "
    "words and their shapes, and it only advises the model.",
    addresses=("wrong_form", "wrong_answer", "wrong_arguments"),
    settings={"min_tasks": 5, "capacity": 600, "passes": 10},
)

MAX_WORDS = 120
OUTSIDE = ""  # The tag of a word that is in no field.
_WORD = re.compile(r"\w+(?:['\u2019:./@-]\w+)*|[^\w\s]")
_DRAFT = "{request}\n\nReply with only this, corrected where it is wrong:\n{draft}"

Fields = dict[str, Any]  # Values by their paths, each a JSON list of keys.
Weights = dict[str, dict[str, float]]  # By feature, then by tag.


def fit(training: Training) -> Json:
    """A tagger for each agent with enough such answers."""
    cases: dict[str, list[tuple[str, Fields]]] = defaultdict(list)
    for episode in without_people([replace(e, expected=_record(e)) for e in training.episodes]):
        if episode.expected and len(_WORD.findall(episode.request)) <= MAX_WORDS:
            fields = dict(_flattened(episode.expected))
            cases[agent_key(episode.messages, episode.tools)].append((episode.request, fields))
    settings = training.settings
    return {
        key: _tagger(each[: settings["capacity"]], settings["passes"])
        for key, each in cases.items()
        if len(each) >= settings["min_tasks"]
    }


def _record(episode: Episode) -> Json | None:
    reply = expected_reply(episode)
    if reply is None or len(reply.calls) > 1:
        return None
    if reply.calls:
        return {"name": reply.calls[0].name, "arguments": reply.calls[0].arguments}
    try:
        record = json.loads(reply.text)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _flattened(record: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*path, key))
        else:
            yield json.dumps([*path, key]), value


def _tags(request: str, fields: Fields) -> list[str]:
    """For each word, the field that it was copied into. The longest values choose first."""
    words = _WORD.findall(request.lower())
    tags = [OUTSIDE] * len(words)
    copyable = {path: str(value) for path, value in fields.items() if type(value) in (str, int)}
    for path, value in sorted(copyable.items(), key=lambda field: -len(field[1])):
        wanted = _WORD.findall(value.lower())
        for start in range(len(words)):
            span = slice(start, start + len(wanted))
            if words[span] == wanted and not any(tags[span]):
                tags[span] = [path] * len(wanted)
                break
    return tags


def _tagger(cases: list[tuple[str, Fields]], passes: int) -> Json:
    """A request's kind is the fields that are always there and seldom copied, as an intent is."""
    present = Counter(path for _, fields in cases for path, v in fields.items() if v is not None)
    copied = Counter(path for case in cases for path in set(_tags(*case)))
    chosen = [path for path, n in present.items() if n == len(cases) and copied[path] < n / 2]
    kinds: dict[str, Json] = {}
    tagged = []
    for request, fields in cases:
        name = json.dumps({path: fields[path] for path in chosen})
        tags = _tags(request, {path: v for path, v in fields.items() if path not in chosen})
        kind = kinds.setdefault(name, {"text": re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)})
        kind["text"] += f" {request}"
        kind["tags"] = sorted({OUTSIDE, *tags, *kind.get("tags", ())})
        kind["empty"] = sorted({*(p for p in fields if fields[p] is None), *kind.get("empty", ())})
        tagged.append((_WORD.findall(request), name, tags))
    order = {pair for _, fields in cases for pair in combinations(fields, 2)}
    return {
        "kinds": kinds,
        "weights": _trained(tagged, kinds, passes),
        "numbers": sorted({p for _, fields in cases for p in fields if type(fields[p]) is int}),
        "before": sorted([a, b] for a, b in order if (b, a) not in order),
    }


def _features(words: list[str], place: int, kind: str, last_tag: str) -> list[str]:
    near = [words[n] if 0 <= n < len(words) else "|" for n in range(place - 2, place + 3)]
    far_before, before, word, after, far_after = map(str.lower, near)
    _, shape_before, shape, shape_after, _ = map(_shape, near)
    return [
        *("any", f"kind {kind}", f"is {word}", f"starts {word[:4]}", f"ends {word[-3:]}"),
        *(f"-2 {far_before}", f"-1 {before}", f"+1 {after}", f"+2 {far_after}", f"shape {shape}"),
        *(f"-1 {before} {shape}", f"+1 {after} {shape}"),
        *(f"shapes- {shape_before} {shape}", f"shapes+ {shape} {shape_after}"),
        *(f"tag {last_tag}", f"tag {last_tag} is {word}", f"tag {last_tag} {shape}"),
        f"tag {last_tag} {shape} {shape_after}",
    ]


def _shape(word: str) -> str:
    classes = (
        "9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word
    )
    shape = "".join(name for name, _ in groupby(classes))
    return f"{shape}{len(word)}" if word.isdigit() or word.isupper() else shape


def _predicted(weights: Weights, words: list[str], kind: str, allowed: list[str]) -> list[str]:
    """From left to right. A field is one run of words."""
    tags: list[str] = []
    for place in range(len(words)):
        last = tags[-1] if tags else OUTSIDE
        scores = {tag: 0.0 for tag in allowed if tag in (OUTSIDE, last) or tag not in tags}
        for feature in _features(words, place, kind, last):
            for tag, weight in weights.get(feature, {}).items():
                if tag in scores:
                    scores[tag] += weight
        tags.append(max(scores, key=lambda tag: scores[tag]))
    return tags


def _trained(tagged: list[tuple[list[str], str, list[str]]], kinds: Json, passes: int) -> Weights:
    """An averaged perceptron: each change counts for the share of the training that is left."""
    weights: Weights = defaultdict(lambda: defaultdict(float))
    averaged: Weights = defaultdict(lambda: defaultdict(float))
    rng = random.Random(0)
    lessons = [case for _ in range(passes) for case in rng.sample(tagged, len(tagged))]
    for number, (words, kind, right) in enumerate(lessons):
        guess = _predicted(weights, words, kind, kinds[kind]["tags"])
        for tags, sign in ((right, 1), (guess, -1)) if guess != right else ():
            for place, (last, tag) in enumerate(zip([OUTSIDE, *tags], tags, strict=False)):
                for feature in _features(words, place, kind, last):
                    weights[feature][tag] += sign
                    averaged[feature][tag] += sign * (1 - number / len(lessons))
    return {
        feature: kept
        for feature, each in averaged.items()
        if (kept := {tag: round(weight, 1) for tag, weight in each.items() if abs(weight) > 0.2})
    }


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner = setup.inner
        self.taggers: Json = setup.artifact or {}

    def compose(self, step: Step) -> Sequence[Message]:
        prompt = self.inner.compose(step)
        tagger, last = self.taggers.get(agent_key(step.messages, step.tools)), prompt[-1]
        # It has learned only opening requests, and a draft after an action might repeat it.
        opening = last.role == "user" and not any(message.calls for message in step.messages)
        if not tagger or not opening or not 0 < len(_WORD.findall(step.task)) <= MAX_WORDS:
            return prompt
        if (record := _drafted(tagger, step.task)) is None:
            return prompt
        draft = json.dumps(record, ensure_ascii=False)
        if step.tools:
            draft = str(Call(record.get("name", ""), record.get("arguments", {})))
        return [*prompt[:-1], replace(last, text=_DRAFT.format(request=last.text, draft=draft))]


def _drafted(tagger: Json, request: str) -> Json | None:
    kinds, words = tagger["kinds"], list(_WORD.finditer(request))
    likeness = similarities(request, [kind["text"] for kind in kinds.values()])
    score, name = max(zip(likeness, kinds, strict=True))
    if not score:
        return None
    tags = _predicted(tagger["weights"], [word[0] for word in words], name, kinds[name]["tags"])
    fields: Fields = json.loads(name)
    for tag, run in groupby(zip(tags, words, strict=True), key=lambda pair: pair[0]):
        span = [word for _, word in run]
        text = request[span[0].start() : span[-1].end()]
        if tag != OUTSIDE:
            fields[tag] = int(text) if tag in tagger["numbers"] and text.isdecimal() else text
    fields |= {path: None for path in kinds[name]["empty"] if path not in fields}
    return _nested(fields, tagger["before"])


def _nested(fields: Fields, before: list[list[str]]) -> Json:
    """Keys keep the order that the answers always give them, and otherwise the request's."""
    order: list[str] = []
    for path in fields:
        later = [place for place, other in enumerate(order) if [path, other] in before]
        order.insert(min(later, default=len(order)), path)
    record: Json = {}
    for path in order:
        *parents, key = json.loads(path)
        inner = record
        for parent in parents:
            if not isinstance(inner.get(parent), dict):
                inner[parent] = {}
            inner = inner[parent]
        inner.setdefault(key, fields[path])
    return record
