"""Asking a model from inside a stage: prompts, quoted data, and replies that must parse."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from papergraft.config import Record
from papergraft.flows.prompting.templates import environment
from papergraft.harness import Json
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service

ATTEMPTS = 3
# What text copied from a PDF has in place of "fi" or "ffl", when the font does not name them.
_LOST_LIGATURE = re.compile(r"[\x00-\x08\x0e-\x1b\ue000-\uf8ff\ufffd]")

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)


class Voice(Record):
    """The prompt templates, and the room that one model has for them."""

    prompts: dict[str, str]
    chars: int  # The most that one prompt should hold.
    probabilities: bool = False  # Whether the agent's modules can read those of its tokens.


class Chats(Record):
    send: list[list[Json]] = []
    forget: list[list[Json]] = []  # The openings of chats whose cached replies were unusable.


class Written(Record):
    """A model's whole reply, or else the problem that there is none."""

    text: str = ""
    problem: str = ""


RESEARCH = Service("research", Chats, list[Written])
CODING = Service("coding", Chats, list[Written])


class Invalid(ValueError):
    """A reply cannot be used. The message tells the model what to change."""


class Unusable(Exception):
    """Every attempt gave an invalid reply."""


@dataclass(frozen=True)
class Question(Generic[T]):
    prompt: str
    subject: str
    values: dict[str, Any]
    parse: Callable[[str], T]  # Raises Invalid.


class Asker:
    def __init__(
        self, voice: Voice, ask: Ask, service: Service[Chats, list[Written]] = RESEARCH
    ) -> None:
        self._templates, self._ask, self._service = environment(voice.prompts), ask, service
        self._templates.globals["probabilities"] = voice.probabilities
        self.chars = voice.chars

    def render(self, prompt: str, **values: Any) -> str:
        return self._templates.get_template(prompt).render(values).strip()

    def opening(self, prompt: str, subject: str, values: dict[str, Any]) -> list[Json]:
        # The first line lets a person tell requests apart in a provider's logs.
        system = f"Job: {prompt} ({subject})\n\n{self.render('system')}"
        user = self.render(prompt, **values)
        return [{"role": "system", "content": system}, {"role": "user", "content": user}]

    def send(self, chats: Sequence[list[Json]]) -> list[Written]:
        return self._service.ask(self._ask, Chats(send=list(chats)))

    def each(self, questions: Sequence[Question[T]]) -> list[T | Unusable]:
        """Ask them all at once. An invalid reply is sent back with its fault, twice at most."""
        chats = {n: self.opening(q.prompt, q.subject, q.values) for n, q in enumerate(questions)}
        answers: dict[int, T | Unusable] = {}
        for _ in range(ATTEMPTS):
            for n, reply in zip(list(chats), self.send(list(chats.values())), strict=True):
                try:
                    if reply.problem:
                        raise Invalid(reply.problem)
                    answers[n] = questions[n].parse(reply.text)
                    del chats[n]
                except Invalid as fault:
                    answers[n] = Unusable(f"its {questions[n].prompt} reply was unusable: {fault}")
                    chats[n] += exchange(reply, self.render("retry", fault=str(fault)))
        self._service.ask(self._ask, Chats(forget=[chat[:2] for chat in chats.values()]))
        return [answers[n] for n in range(len(questions))]

    def one(self, question: Question[T]) -> T:
        answers = self.each([question])
        return required(answers)[0]


def required(answers: Sequence[T | Unusable]) -> list[T]:
    """The usable answers. With none, the stage stops: silence must not pass for a result."""
    usable = [answer for answer in answers if not isinstance(answer, Unusable)]
    if answers and not usable:
        raise Unusable(
            f"after {ATTEMPTS} tries, {answers[0]}. Run the command again, or use a more capable "
            "model."
        )
    return usable


def exchange(reply: Written, answer: str) -> list[Json]:
    said = reply.text or "[No usable reply.]"
    return [{"role": "assistant", "content": said}, {"role": "user", "content": answer}]


def parsed(text: str, shape: type[Shape]) -> Shape:
    """The JSON object in a reply, with or without a code fence or words around it."""
    fault = "there is no JSON object in it"
    position, tries = 0, 0
    while (position := text.find("{", position)) >= 0 and (tries := tries + 1) <= 20:
        try:
            found, position = json.JSONDecoder(strict=False).raw_decode(text, position)
            return shape.model_validate(found)
        except ValidationError as error:
            if tries == 1:
                problems = error.errors()[:5]
                fault = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems)
        except (ValueError, RecursionError) as error:
            position += 1
            if tries == 1:
                fault = f"its JSON does not parse: {error}"
    raise Invalid(fault)


def quotes(quotation: str, source: str) -> bool:
    """Whether the source holds these words in this order, whatever the case and punctuation."""
    wanted, held = _letters(quotation), _letters(source)
    if _LOST_LIGATURE.search(source):
        # Nothing says which ligature it was, so the letters that form them are not compared.
        wanted, held = (re.sub("[filt]", "", text) for text in (wanted, held))
    return bool(wanted) and wanted in held


def _letters(text: str) -> str:
    """Typeset text has ligatures and accents, which a model may copy as plain letters."""
    return "".join(re.findall(r"[^\W_]", unicodedata.normalize("NFKD", text).casefold()))


# What the host says of a text's private words. See privacy.py.
FIND_PRIVATE = Service("find private", str, list[str])
REDACT = Service("redact", str, str)
