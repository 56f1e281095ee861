"""Comparing two versions of a template, by the parser of each language that it may be in.

The renderers are "jinja", "format" (also for f-strings), "dollar" (string.Template) and "percent".
A skill's or a shell's $1 is filled in by "arguments".
Some are known from the program. The others are told from the text as it was before the edit.
"""

import re
import string
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import jinja2

from papergraft.sandbox.edits import rules

_JINJA = jinja2.Environment(keep_trailing_newline=True)
_FIELD = re.compile(r"(\w+([.\[][\w.\[\]]*)?)?")
_PERCENT = re.compile(r"%(?:\([^)]*\))?[#0 +-]*[\d*]*(?:\.[\d*]+)?.?", re.S)
_PERCENT_FIELD = r"%\(\w+\)[#0+-]*[\d.]*[a-z]|(?<!\d)%[\d.]*[sdrf]\b"
# What other programs fill in: Mustache, a shell, plain replacement, and a skill's commands.
_MARK = (
    r"\{\{.{0,300}?\}\}\}?|\{%.{0,300}?%\}|\{[{%#]|\$\{[^}]{0,300}\}?|\$\(|\$[A-Za-z_]\w*"
    r"|\{\w[\w.\[\]-]*(?:![rsa])?(?::[^\s{}\"']{1,20})?\}|\[\[ ?[\w.]+ ?\]\]|<<[\w.]+>>"
    r"|<%.{0,300}?%>|\b__[A-Z][A-Z_]*__\b|%[A-Z][A-Z_]+%|!`[^`]{0,300}`?|(?<!\S)@[~./][\w./-]+"
    f"|{_PERCENT_FIELD}"
)
_ARGUMENT = r"(?![.,]?\d)"  # What tells $1 from $1.50.
_TAG = re.compile(r"\{%[-+]?\s*(\w+)|\{\{~?\s*([#^/]|else\b)")


class Piece(NamedTuple):
    """Text before, between or after the placeholders."""

    text: str
    conditions: tuple[int, ...]  # The tags that it is inside, by their place among the marks.


class Template(NamedTuple):
    pieces: list[Piece]
    marks: list[str]  # Its placeholders, tags and comments.


def renderers_of(text: str, known: Collection[str] = ()) -> set[str]:
    found = set(known)
    if "format" not in known and _is_jinja(text):
        found.add("jinja")
    with suppress(ValueError):
        # Beside a $name, ${name} is no price followed by a field.
        is_dollars = "dollar" in known or re.search(r"\$[A-Za-z_]", text)
        fields = string.Formatter().parse(re.sub(r"\$\{\w+\}", "", text) if is_dollars else text)
        names = [name for _, name, _, _ in fields if name is not None]
        has_escapes = "{{" in text and "jinja" not in found and not _TAG.search(text)
        if (names or has_escapes) and all(map(_FIELD.fullmatch, names)):
            found.add("format")
    dollars = string.Template(text)
    if dollars.is_valid() and dollars.get_identifiers():
        found.add("dollar")
    if re.search(rf"\$[01]{_ARGUMENT}|\$ARGUMENTS", text):
        found.add("arguments")
    outside_tags = re.sub(r"\{[{%].{0,300}?[%}]\}", "", text) if "jinja" in found else text
    if re.search(_PERCENT_FIELD, outside_tags):
        found.add("percent")
    # The program's word is not taken for a text that it could not fill in.
    for name in found & {"jinja", "format"}:
        try:
            parse(text, {name})
        except ValueError:
            found.remove(name)
    return found


def _is_jinja(text: str) -> bool:
    if "{%" in text:  # It may have tags that only its own program knows.
        return True
    with suppress(jinja2.TemplateError, RecursionError):
        return bool(re.search(r"\{[{#]", text) and _JINJA.parse(text))
    return False


def parse(text: str, renderers: Collection[str]) -> Template:
    """Raises ValueError if one of the renderers could not fill it in."""
    parts = [text]  # Text and marks, in turn.
    if "jinja" in renderers:
        parts = _split_by_jinja(text)
    if "format" in renderers:
        parts = [
            new for n, part in enumerate(parts) for new in ([part] if n % 2 else _fields(part))
        ]
    escape = r"\$\$|" * ("dollar" in renderers) + "%%|" * ("percent" in renderers)
    others = re.compile(f"{escape}({_MARK}" + r"|\$\d" * ("arguments" in renderers) + ")", re.S)
    parts = [
        new for n, part in enumerate(parts) for new in ([part] if n % 2 else _split(part, others))
    ]
    marks = parts[1::2]
    return Template(list(map(Piece, parts[::2], _conditions(marks))), marks)


def _split_by_jinja(text: str) -> list[str]:
    parts = [""]
    try:
        for _, kind, value in _JINJA.lex(text):
            if kind.endswith("_begin") or kind == "raw_end":
                parts.append("")
            parts[-1] += value
            if kind.endswith("_end") or kind == "raw_begin":
                parts.append("")
    except jinja2.TemplateError as error:
        raise ValueError(error.message) from None
    if not len(parts) % 2:
        raise ValueError("a tag is not closed")
    return parts


def _fields(text: str) -> list[str]:
    parts = [""]
    for literal, field, spec, conversion in string.Formatter().parse(text):
        parts[-1] += literal
        if field is not None:
            extras = f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
            parts += [f"{{{field}{extras}}}", ""]
    return parts


def _split(text: str, marks: re.Pattern[str]) -> list[str]:
    """A match without a group is a doubled sign, which stands for one."""
    parts, done = [""], 0
    for found in marks.finditer(text):
        parts[-1] += text[done : found.start()] + ("" if found[1] else found[0][0])
        parts += [found[1], ""] if found[1] else []
        done = found.end()
    parts[-1] += text[done:]
    return parts


def _conditions(marks: list[str]) -> Iterator[tuple[int, ...]]:
    """Those of the text before the first mark, and after each."""
    tags = [found[1] or found[2] if (found := _TAG.match(mark)) else "" for mark in marks]
    openers = {"#", "^", *(tag[3:] for tag in tags if tag.startswith("end"))} - {""}
    inside: tuple[int, ...] = ()
    yield inside
    for place, tag in enumerate(tags):
        if tag == "/" or tag.startswith("end"):
            inside = inside[:-1]
        elif tag in ("else", "elif", "elsif", "when"):
            inside = (*inside[:-1], place)
        elif tag in openers:
            inside = (*inside, place)
        yield inside


def problem(old: str, new: str, known: Collection[str] = ()) -> str:
    """Why the new version is not the same template with other prose, if it is not."""
    renderers = renderers_of(old, known)
    before = parse(old, renderers)
    braces = " Double every other brace." * ("format" in renderers)
    try:
        after = parse(new, renderers)
    except ValueError as error:
        return f"The template could no longer be filled in: {error}.{braces}"
    if before.marks != after.marks:
        wanted = ", ".join(before.marks)[:1000] or "none"
        return f"It must keep the placeholders, in order, and add none: {wanted}.{braces}"
    if renderers & {"dollar", "arguments"} and _dollars(old) != _dollars(new):
        return "The template would read its $ as a placeholder. Write $$, or a word."
    if "percent" in renderers and _percents(old) != _percents(new):
        return "The template would read its % as a placeholder. Write %%."
    if moved := _moved(before, after):
        return f'It puts "{moved}" under another condition. Leave it where it is.'
    return ""


def _dollars(text: str) -> list[str]:
    return [each[0] for each in string.Template.pattern.finditer(text) if not each["escaped"]]


def _percents(text: str) -> list[str]:
    return [each for each in _PERCENT.findall(text) if each != "%%"]


def _moved(before: Template, after: Template) -> str:
    """A sentence that is now, or is now also, under conditions that it was not under."""
    old, new = (
        {(s.words, p.conditions): s.text for p in each.pieces for s in rules.sentences(p.text)}
        for each in (before, after)
    )
    if not any(conditions for _, conditions in (*old, *new)):
        return ""
    added = [each for each in new if each not in old]
    for number, (words, conditions) in enumerate(added):
        places = {where for was, where in old if was == words}
        if not places and number < rules.MOST_COMPARED:
            places = {where for was, where in old if rules.alike(was, words)}
        if places and conditions not in places:
            return new[words, conditions]
    return ""
