"""People out, facts in: episodes as the audit, the writers and every `fit` are shown them.

Secrets are masked first. Then a model lists the personal values, and each gets a stand-in. Where
there is no model, or it gave no usable list, the stricter rule of harness/people.py decides.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from itertools import chain

from papergraft.harness import Episode, Json, Message
from papergraft.harness.bundle import digest
from papergraft.harness.people import as_text, own_words, possible_people, texts_of
from papergraft.harness.stand_ins import Disguise, Personal, PersonalValues
from papergraft.harness.words import plain
from papergraft.helpers.masking import masked

PIECE_CHARS, OVERLAP = 4000, 200
LEFT_OUT = {"type": "left_out"}  # Where there were pictures or files.

# The personal values in each text, or None for a text that could not be read.
Lister = Callable[[list[str]], Sequence[Sequence[Personal] | None]]
Table = MutableMapping[str, Sequence[Personal]]  # The personal values in each piece of text.


class People:
    """An episode here is JSON with `messages` and `tools`, and perhaps `expected` and `notes`."""

    def __init__(self, episodes: Sequence[Json], lister: Lister | None = None) -> None:
        """These episodes show what is the agent's own. A person in one is hidden in any other."""
        keys = [digest(_parts(episode)) for episode in episodes]
        self._masked = dict(zip(keys, map(_masked, episodes), strict=True))  # Until it is hidden.
        # For each reader. Every module's `fit` asks for the same episodes.
        self._hidden: dict[str, dict[str, Json]] = defaultdict(dict)
        self._lister = lister
        self.made_up_ids: set[str] = set()  # Those that have been shown so far.
        read = [self._masked[key] for key in keys]
        self.own = own_words(typed_episode(episode) for episode in read)
        self._own_lines = _own_lines(read)
        self._table: Table = {}
        self._table, listed = self._read_new_pieces(read)
        self.listed = list(dict.fromkeys(listed))
        values = (value for episode in read for value in self._values_in(episode, self._table))
        self._everyone = PersonalValues(values, self.own)

    def hidden(self, episodes: Sequence[Json], reader: str = "") -> list[Json]:
        """The episodes with stand-ins, and without their pictures, files and providers' fields.

        Readers that work at once are named, so that what the lister is sent depends on no timing.
        """
        keys, done = [digest(_parts(episode)) for episode in episodes], self._hidden[reader]
        new = {
            key: self._masked.pop(key, {}) or _masked(episode)
            for key, episode in zip(keys, episodes, strict=True)
            if key not in done
        }
        # New pieces are not kept, so that no request to the lister depends on an earlier call.
        table = ChainMap(self._read_new_pieces(new.values())[0], self._table)
        done |= {key: self._hide(episode, table) for key, episode in new.items()}
        return [done[key] for key in keys]

    def _read_new_pieces(self, episodes: Iterable[Json]) -> tuple[Table, list[Personal]]:
        """The values in each piece that the table lacks, and those of them that a model listed."""
        pieces = dict.fromkeys(piece for each in episodes for piece in self._pieces(each))
        new = [piece for piece in pieces if piece not in self._table]
        lists = self._lister(new) if new and self._lister else [None] * len(new)
        table = {
            piece: list(possible_people(piece, self.own)) if values is None else values
            for piece, values in zip(new, lists, strict=True)
        }
        return table, [value for values in lists for value in values or ()]

    def _values_in(self, episode: Json, table: Table) -> Iterable[Personal]:
        return dict.fromkeys(value for piece in self._pieces(episode) for value in table[piece])

    def _pieces(self, episode: Json) -> Iterator[str]:
        filled_in = (line for line in _setting(episode) if line not in self._own_lines)
        notes = (as_text(note) for note in episode["notes"].values() if note)
        for text in map(plain, chain(filled_in, texts_of(typed_episode(episode)), notes)):
            # Pieces overlap, so that a value on the edge of one is whole in the next.
            starts = range(0, max(1, len(text) - OVERLAP), PIECE_CHARS - OVERLAP)
            if any(map(str.isalnum, text)):
                yield from (text[start : start + PIECE_CHARS] for start in starts)

    def _hide(self, episode: Json, table: Table) -> Json:
        typed = typed_episode(episode)
        its_own = PersonalValues(self._values_in(episode, table), self.own, within_episode=True)
        disguise = Disguise([its_own, self._everyone], len(typed.request))

        def shown(message: Message) -> Json:
            if message.attachments:
                text = {"type": "text", "text": disguise.text(message.text)}
                return {**disguise.message(message).to_json(), "content": [text, LEFT_OUT]}
            if not message.is_policy:
                return disguise.message(message).to_json()
            lines = message.text.split("\n")
            kept = (line if line in self._own_lines else disguise.text(line) for line in lines)
            return Message(message.role, "\n".join(kept)).to_json()

        hidden = {
            "messages": list(map(shown, typed.messages)),
            "tools": [
                tool if as_text(tool) in self._own_lines else disguise.value(tool)
                for tool in episode["tools"]
            ],
            "expected": disguise.value(episode["expected"]),
            "notes": {name: disguise.value(note) for name, note in episode["notes"].items()},
        }
        self.made_up_ids |= disguise.made_up_ids
        return hidden


def _parts(episode: Json) -> Json:
    return {
        "messages": episode["messages"],
        "tools": episode["tools"] or [],
        "expected": episode.get("expected"),
        "notes": episode.get("notes", {}),
    }


def _masked(episode: Json) -> Json:
    return dict(masked(_parts(episode)))


def typed_episode(episode: Json) -> Episode:
    return Episode.from_json({**episode, "task": "", "reward": 0})


def _setting(episode: Json) -> list[str]:
    """The lines of its policies, and a line for each tool."""
    policies = (message.text for message in typed_episode(episode).messages if message.is_policy)
    return [*"\n".join(policies).split("\n"), *map(as_text, episode["tools"])]


def _own_lines(episodes: Sequence[Json]) -> set[str]:
    """The lines that all episodes with the same tools share, which can therefore name nobody."""
    shared: dict[frozenset[str], set[str]] = {}
    for episode in (episode for episode in episodes if episode["messages"]):
        tools = frozenset(tool.name for tool in typed_episode(episode).tools)
        lines = set(_setting(episode))
        shared[tools] = shared.get(tools, lines) & lines
    return set().union(*shared.values())
