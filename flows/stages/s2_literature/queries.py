"""The search phrases, and ranking papers by them with BM25, which needs no embeddings."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel, RootModel

from papergraft import plugins
from papergraft.flows.papers.pool import Paper
from papergraft.flows.prompting.questions import Asker, Invalid, Question, parsed
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.harness.contracts import SLOTS, Slot

EACH_KIND = 6

Queries = dict[Slot, dict[str, float]]  # Phrases, with weights from 1 to 2.

_ALWAYS: dict[Slot, tuple[str, ...]] = {
    "tools": ("tool use", "function calling", "tool learning"),
    "memory": ("agent memory", "episodic memory", "experience retrieval"),
    "skills": ("skill library", "reusable skills", "procedural memory"),
    "context": ("context compression", "prompt compression", "context management"),
    "workflow": ("task decomposition", "agent planning", "self-refinement"),
}
_REMEDIES: dict[str, dict[Slot, tuple[str, ...]]] = {
    "unknown_tool": {
        "tools": ("constrained decoding", "tool hallucination", "tool retrieval"),
        "memory": ("in-context examples",),
    },
    "invalid_arguments": {
        "tools": ("constrained decoding", "tool documentation", "tool call refinement"),
        "skills": ("pseudocode",),
        "workflow": ("self-correction",),
    },
    "invented_value": {
        "tools": ("constrained decoding", "parameter hallucination"),
        "workflow": ("self-consistency", "self-verification"),
    },
    "rejected_call": {
        "memory": ("experiential learning", "reflection memory"),
        "context": ("error accumulation",),
        "workflow": ("error recovery",),
    },
    "repeated_call": {
        "context": ("self-conditioning", "context pruning"),
        "workflow": ("replanning", "self-correction"),
    },
    "wrong_tool": {
        "tools": ("tool retrieval", "tool selection"),
        "memory": ("in-context examples", "demonstration retrieval"),
        "skills": ("workflow induction",),
        "workflow": ("self-consistency",),
    },
    "incomplete": {
        "skills": ("reusable workflows", "workflow induction"),
        "workflow": ("task decomposition", "subproblems", "subgoal planning"),
    },
    "bad_format": {"tools": ("constrained decoding", "structured output")},
    "missed_action": {"skills": ("reusable workflows",), "workflow": ("subgoal planning",)},
    "wrong_arguments": {"tools": ("tool call refinement",), "workflow": ("self-verification",)},
    "wrong_form": {"tools": ("structured output",), "memory": ("in-context examples",)},
    "wrong_answer": {"memory": ("demonstration selection", "in-context examples")},
    "false_claim": {"workflow": ("agent abstention", "self-verification", "false success")},
    "gave_up": {"workflow": ("over-refusal", "agent abstention", "error recovery")},
    **{name: sign.phrases for name, sign in plugins.SIGNS.merged().items()},
    "decay": {
        "context": ("long-horizon execution", "observation masking", "history summarization"),
        "workflow": ("instruction following", "structured reasoning"),
    },
    "self_conditioning": {
        "context": ("self-conditioning", "error accumulation", "context pruning")
    },
    "no_action": {"memory": ("in-context examples",), "workflow": ("reasoning and acting",)},
    "step_limit": {"context": ("working memory",), "workflow": ("subgoal planning", "replanning")},
    "context_overflow": {"context": ("observation masking", "history summarization")},
}


@cache
def vocabulary() -> list[str]:
    """The field's terms. A model chooses among them, so no word of a trace can reach arXiv."""
    text = Path(__file__).with_name("terms.txt").read_text("utf-8")
    return re.split(r", |\n", text.strip().lower())


class _Phrases(BaseModel):
    capabilities: list[str]
    mechanisms: list[str]


def written_queries(
    asker: Asker,
    gaps: Sequence[Gap],
    slots: Mapping[Slot, SlotNote],
) -> Queries:
    def parse(text: str) -> Queries:
        found = parsed(text, RootModel[dict[str, _Phrases]]).root
        queries: Queries = {}
        for slot in slots:
            kinds = found.get(slot) or _Phrases(capabilities=[], mechanisms=[])
            ranked = [*enumerate(kinds.capabilities), *enumerate(kinds.mechanisms)]
            queries[slot] = {
                phrase.lower(): round(2 - rank / EACH_KIND, 2)
                for rank, phrase in sorted(ranked, key=lambda pair: pair[0])
                if rank < EACH_KIND and phrase.lower() in vocabulary()
            }
            if len(queries[slot]) < 3:
                raise Invalid(f"{slot} needs more phrases, each copied from the list of terms")
        return queries

    values = {"gaps": gaps, "slots": list(slots.values()), "terms": vocabulary()}
    return asker.one(Question("queries", "all slots", values, parse))


def fixed_queries(modes: dict[str, int]) -> Queries:
    """Each slot's phrases, weighted by how common the failure that they answer is."""
    weights = {slot: dict.fromkeys(_ALWAYS[slot], 1.0) for slot in SLOTS}
    for mode, count in modes.items():
        for slot, phrases in _REMEDIES.get(mode, {}).items():
            for phrase in phrases:
                weight = round(1 + count / max(modes.values()), 2)
                weights[slot][phrase] = max(weight, weights[slot].get(phrase, 0))
    return weights


_K1, _B = 1.2, 0.75
_ENDING = re.compile(r"(?<=[a-z]{4})(ions?|ing|al|ed|es|e|(?<!s)s)\b")
_ON_TOPIC = re.compile(r"\bLLMs?\b|\bLMs?\b|language.model|\bGPT|\bagentic\b", re.I)


def _stems(text: str) -> str:
    """Words without their endings, so that "retrieving" meets "retrieval"."""
    spelled_out = unicodedata.normalize("NFKC", text).lower()  # Without ligatures.
    return _ENDING.sub("", re.sub("[^a-z]+", " ", f" {spelled_out} "))


def on_topic(paper: Paper) -> bool:
    return _ON_TOPIC.search(f"{paper.title} {paper.abstract}") is not None


def phrase_scores(papers: Sequence[Paper], phrases: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each phrase, the score of each paper that contains it. A title counts three times."""
    texts = {p.id: "|".join([_stems(p.title)] * 3 + [_stems(p.abstract)]) for p in papers}
    average = sum(map(len, texts.values())) / max(1, len(texts))
    scores: dict[str, dict[str, float]] = {}
    for phrase in phrases:
        wanted = _stems(phrase)
        counts = {name: n for name, text in texts.items() if (n := text.count(wanted))}
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        scores[phrase] = {
            name: rarity * n * (_K1 + 1) / (n + _K1 * (1 - _B + _B * len(texts[name]) / average))
            for name, n in counts.items()
        }
    return scores


def word_scores(papers: Sequence[Paper], phrases: Iterable[str]) -> dict[str, float]:
    """Each paper's score for the phrases' single words, which is a looser match."""
    words = sorted({word for phrase in phrases for word in re.findall("[a-z]+", phrase.lower())})
    scores = phrase_scores(papers, words).values()
    return {paper.id: sum(each.get(paper.id, 0) for each in scores) for paper in papers}
