"""Filling in `{column}` in a command and its variables, as text that no shell reads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

# Doubled braces stand for plain ones, and `${NAME}` is a shell's own.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{)?([^\W\d]\w*(?:[ -]\w+)*)\}(?(1)\})")
_PLAIN_WORD = re.compile(r"[\w{}./:=@,+%?&~-]*")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")


def names_in(texts: Iterable[str]) -> list[str]:
    found = (match for text in texts for match in _PLACEHOLDER.finditer(text))
    return list(dict.fromkeys(match[2] for match in found if not match[1]))


def filled(text: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value which holds braces stays as it is. Its names are lower-case."""

    def value(match: re.Match[str]) -> str:
        return f"{{{match[2]}}}" if match[1] else values[match[2].lower()]

    return _PLACEHOLDER.sub(value, text)


def is_script(command: Sequence[str], place: int) -> bool:
    """Whether an argument may be run as code. Nothing is filled in there."""
    has_shell = any(PurePosixPath(word).name in _SHELLS for word in command[:place])
    is_for_shell = has_shell and re.fullmatch(r"-[a-z]*c", command[place - 1]) is not None
    return is_for_shell or not _PLAIN_WORD.fullmatch(_PLACEHOLDER.sub("", command[place]))


def arguments(command: Sequence[str]) -> list[str]:
    """Those that are filled in."""
    return [word for place, word in enumerate(command) if not is_script(command, place)]


def filled_command(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    return [
        word if is_script(command, place) else filled(word, values)
        for place, word in enumerate(command)
    ]
