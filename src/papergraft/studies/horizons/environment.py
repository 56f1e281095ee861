"""How many turns a model lasts. The reward is the share of turns before its first error."""

import random
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice, product
from typing import Any

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.registry import About

_WORDS = """
apple bread chair dance eagle flame grape house juice knife lemon mouse night ocean piano queen
river stone table water beach brick brush candy chain cloud clock coast crown dream earth fence
field floor fruit ghost glass grass heart honey horse hotel light metal money music nurse onion
paint paper party peach pearl phone pilot plant plate radio robot salad scale sheep shell shirt
skirt smile smoke snake spoon stamp steam storm sugar sword tiger toast tooth towel tower train
truck uncle voice wagon watch whale wheat wheel world zebra angel arrow badge berry blade board
cabin camel cream diary
""".split()  # noqa: SIM905
MAX_WORDS = 10_000


def vocabulary(count: int) -> list[str]:
    """So many words of five letters. Past the first hundred, they are made up."""
    made_up = map("".join, product("bdgklmnprstvz", "aeiou", "bdgklmnprstvz", "aeiou", "kmnrs"))
    return list(islice(chain(_WORDS, (word for word in made_up if word not in _WORDS)), count))


class RunningSum:
    """The task of arXiv 2509.09677: add the values of each turn's keys to a total."""

    start: Any = 0

    def __init__(self, words: list[str], values: tuple[int, int], rng: random.Random) -> None:
        self._values = {word: rng.randint(*values) for word in words}
        listing = ", ".join(f"{word}: {value}" for word, value in self._values.items())
        self.policy = (
            "Keep a running total, from 0. Each turn gives keys of this dictionary. Add their "
            f"values to your last total, and reply with the new one in answer tags.\n{listing}"
        )

    def turn(self, state: Any, keys: int, rng: random.Random) -> tuple[str, Any]:
        chosen = rng.choices(list(self._values), k=keys)
        return ", ".join(chosen), sum(self._values[word] for word in chosen)

    def after(self, state: Any, change: Any) -> Any:
        return state + change

    def write(self, state: Any) -> str:
        return f"<answer>{state}</answer>"

    def read(self, text: str) -> Any:
        text = (re.findall(r"<answer>([^<]*)", text) or [text])[-1].replace("\N{MINUS SIGN}", "-")
        numbers = re.findall(r"-?\d{1,18}", re.sub(r"(?<=\d),(?=\d{3})", "", text))
        return int(numbers[-1]) if numbers else None

    def spoil(self, state: Any, rng: random.Random) -> Any:
        return state + rng.choice([-1, 1]) * rng.randint(1, 10)


class LatestWord:
    """One word of state. Each instruction changes it, or leaves it."""

    start: Any = None
    policy = "Keep track of the word. Reply with the word only."

    def __init__(self, words: list[str], values: tuple[int, int], rng: random.Random) -> None:
        self._words = words

    def turn(self, state: Any, keys: int, rng: random.Random) -> tuple[str, Any]:
        said, change = [], None
        for _ in range(keys):
            if (change or state) is None or rng.random() < 0.5:
                change = self.spoil(change or state, rng)
                said.append(f"Change to {change}.")
            else:
                said.append("No change.")
        return " ".join(said), change

    def after(self, state: Any, change: Any) -> Any:
        return change or state

    def write(self, state: Any) -> str:
        return str(state)

    def read(self, text: str) -> Any:
        return (re.findall(r"[a-z]+", re.sub(r"</?answer>", " ", text.lower())) or [None])[-1]

    def spoil(self, state: Any, rng: random.Random) -> Any:
        return rng.choice([word for word in self._words if word != state])


Puzzle = RunningSum | LatestWord
PUZZLES: dict[str, type[Puzzle]] = {"sum": RunningSum, "word": LatestWord}
MAX_TURNS, MAX_KEYS = 2000, 4096


class Horizon:
    """Sequences of turns of one puzzle. With `stop`, an episode ends at its first error."""

    def __init__(
        self,
        task: str = "sum",
        words: int = 100,
        values: Sequence[int] = (-99, 99),
        keys: int = 1,
        turns: int = 30,
        sequences: int = 100,
        examples: int = 6,
        stop: bool = False,
        seed: int = 0,
    ) -> None:
        low, high = values
        limits = {"words": (words, 2, MAX_WORDS), "keys": (keys, 1, MAX_KEYS)}
        limits |= {"turns": (turns, 1, MAX_TURNS), "sequences": (sequences, 1, 10_000)}
        for name, (value, least, most) in limits.items():
            if not least <= value <= most:
                raise ValueError(f"set {name} from {least} to {most}")
        if task not in PUZZLES or low > high:
            raise ValueError('set task to "sum" or "word", and values as [lowest, highest]')
        self._puzzle = PUZZLES[task](vocabulary(words), (low, high), random.Random(seed))
        self._data = {"keys": keys, "turns": turns, "examples": examples, "stop": stop}
        self._names = [f"{seed}-{number}" for number in range(sequences)]

    def tasks(self) -> Iterable[Task]:
        return [Task(name, {**self._data, "sequence": name}) for name in self._names]

    def start(self, task: Task) -> "HorizonSession":
        return HorizonSession(self._puzzle, task.data)


class HorizonSession:
    """With `injected`, all turns but the last are already answered, that share of them wrongly."""

    def __init__(self, puzzle: Puzzle, data: Json) -> None:
        self._puzzle, self._data, self._rng = puzzle, data, random.Random(data["sequence"])
        self._true = self._own = puzzle.start
        self._turns = 1 if "injected" in data else data["turns"]
        self._right: list[bool] = []

    def opening(self) -> Opening:
        messages, examples = [Message("system", self._puzzle.policy)], self._data["examples"]
        history = self._data["turns"] - self._turns
        # The last answer stays true, or the right next one would be a matter of opinion.
        rng, places = random.Random(f"errors/{self._data['sequence']}"), range(max(0, history - 1))
        wrong = set(rng.sample(places, round(self._data.get("injected", 0) * len(places))))
        for number in range(-examples, history):
            asked = self._next(min(self._data["keys"], 4) if number < 0 else self._data["keys"])
            self._own = self._true
            shown = self._puzzle.spoil(self._true, rng) if number in wrong else self._true
            messages += [asked, Message("assistant", self._puzzle.write(shown))]
        return Opening([*messages, self._next(self._data["keys"])])

    def respond(self, message: Message) -> Sequence[Message]:
        """A turn is right if it follows from the model's own last answer."""
        wanted = self._puzzle.after(self._own, self._change)
        answer = self._puzzle.read(message.text.rpartition("</think>")[2])
        self._right.append(answer == wanted)
        self._own = wanted if answer is None else answer
        if len(self._right) == self._turns or (self._data["stop"] and answer != wanted):
            return ()
        return [self._next(self._data["keys"])]

    def grade(self) -> Outcome:
        lasted = [*self._right, False].index(False)
        return Outcome(lasted / self._turns, {"lasted": lasted}, self._right)

    def _next(self, keys: int) -> Message:
        text, self._change = self._puzzle.turn(self._true, keys, self._rng)
        self._true = self._puzzle.after(self._true, self._change)
        return Message("user", text)


ABOUT = About(Horizon, steps_setting="turns")
