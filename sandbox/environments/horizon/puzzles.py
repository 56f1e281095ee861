"""Two tasks that need no planning and no knowledge, only the same small step many times."""

import random
import re
from itertools import chain, islice, product
from typing import Any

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
    """Five letters each. Past the first hundred, they are made up."""
    made_up = map("".join, product("bdgklmnprstvz", "aeiou", "bdgklmnprstvz", "aeiou", "kmnrs"))
    return list(islice(chain(_WORDS, (word for word in made_up if word not in _WORDS)), count))


class RunningSum:
    """From arXiv 2509.09677."""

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
