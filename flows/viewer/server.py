"""The episode viewer's pages, served on loopback. They have no scripts, and load nothing."""

import secrets
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import request_response

from papergraft.errors import InputError, PapergraftError
from papergraft.flows.sweep.pairs import Pair, finalist_pairs
from papergraft.flows.traces.detectors import MODES
from papergraft.flows.viewer import episodes
from papergraft.flows.viewer.sides import aligned
from papergraft.harness import HarnessError
from papergraft.helpers.addresses import listen
from papergraft.helpers.serving import server_for
from papergraft.ledger import ORDERS, EpisodeFilter, EpisodeRow, Ledger
from papergraft.sandbox.environments import Split

TEMPLATES = Path(__file__).parent
PAGE, PREVIEW_CHARS = 100, 110
_WORDS = ("task", "harness", "sign", "outcome", "split")
_FILTERS = (*_WORDS, "text", "sweep", "sort")
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
HOST = "127.0.0.1"

Query = dict[str, str]
Rerun = Callable[[EpisodeRow], EpisodeRow]


class Viewer:
    """Its address holds a secret, which keeps out other users of the machine and other sites."""

    def __init__(self, ledger: Ledger, rerun: Rerun) -> None:
        self._ledger, self._rerun, self._home = ledger, rerun, f"/{secrets.token_urlsafe(16)}/"
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            undefined=jinja2.StrictUndefined,
            autoescape=True,
            trim_blocks=True,
        )
        self._running = threading.Lock()
        self._pressed: dict[tuple[str, str], str] = {}  # The episode that each press has run.
        self.server, self._listener = server_for(request_response(self._answer)), listen(HOST, 0)
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}{self._home}"

    def serve(self) -> None:
        self.server.run([self._listener])

    def _answer(self, request: Request) -> Response:
        path, query = request.scope["path"], dict(request.query_params)
        if not secrets.compare_digest(path[: len(self._home)].encode(), self._home.encode()):
            return PlainTextResponse("Use the address that the command printed.", 403)
        page, is_post, status = path.removeprefix(self._home), request.method == "POST", 200
        try:
            if page == "afresh" and is_post:
                ids = self._run_afresh(query.get("ids", ""), query.get("press", ""))
                return RedirectResponse(f"open?ids={ids}", 303, HEADERS)
            if page == "open":
                html = self._opened(query, is_post)
            elif page == "tasks":
                html = self._tasks(query)
            elif page:
                status, html = 404, self._filled("problem", problem="There is no such page.")
            else:
                html = self._listing(query)
        except (PapergraftError, HarnessError, sqlite3.OperationalError) as error:
            status, html = 400, self._filled("problem", problem=str(error))
        return HTMLResponse(html.encode(errors="replace"), status, HEADERS)

    def _run_afresh(self, name: str, press: str) -> str:
        """A second press of one button waits for the first, and gets the same episode."""
        old = episodes.find_episode(self._ledger, name)
        with self._running:
            if (name, press) not in self._pressed:
                self._pressed[name, press] = self._rerun(old).id
            return f"{old.id}+{self._pressed[name, press]}"

    def _found(self, query: Query, limit: int, offset: int) -> tuple[list[EpisodeRow], int]:
        words: Any = {name: query.get(name, "").strip() for name in _WORDS}
        if (order := query.get("sort") or "newest") not in ORDERS:
            raise InputError(f"Sort by one of: {', '.join(ORDERS)}.")
        if (sweep := _number(query, "sweep")) == 0:
            raise InputError("Sweeps are numbered from 1. Leave that empty for every episode.")
        wanted = EpisodeFilter(**words, sweep=sweep, limit=limit, offset=offset, order=order)
        return episodes.list_episodes(self._ledger, wanted, query.get("text", "").strip())

    def _listing(self, query: Query) -> str:
        typed = {name: query.get(name, "").strip() for name in _FILTERS}
        kept, offset = (
            {name: each for name, each in typed.items() if each},
            _number(query, "offset") or 0,
        )
        rows, total = self._found(query, PAGE, offset)
        pages = {"Previous": offset - PAGE, "Next": offset + PAGE}
        finished = [row.id for row in self._ledger.sweeps() if row.state == "finished"]
        return self._filled(
            "listing",
            typed=typed,
            kept=kept,
            rows=[
                (
                    row,
                    urlencode({**kept, "ids": row.id, "at": place}),
                    self._preview(row, typed["text"]),
                )
                for place, row in enumerate(rows, offset)
            ],
            total=total,
            offset=offset,
            steps={
                name: "?" + urlencode({**kept, "offset": max(0, at)})
                for name, at in pages.items()
                if -PAGE < at < total
            },
            sweeps={}
            if kept or offset
            else {n: pairs for n in finished[::-1] if (pairs := finalist_pairs(self._ledger, n))},
            choices={
                "sign": list(MODES),
                "outcome": episodes.OUTCOMES,
                "split": get_args(Split),
                "sort": list(ORDERS)[1:],
            },
        )

    def _preview(self, row: EpisodeRow, words: str = "") -> list[str]:
        """What was asked, and the last reply or else the place where the `words` are."""
        if not (texts := episodes.texts_of(self._ledger, row)):
            return []
        places = ((text, text.casefold().find(words.casefold())) for text in texts if words)
        found = next((text[max(0, at - 30) :] for text, at in places if at >= 0), texts[-1])
        return [
            text[:PREVIEW_CHARS] + "…" * (len(text) > PREVIEW_CHARS) for text in (texts[0], found)
        ]

    def _pairs(self, query: Query) -> tuple[int, list[Pair]]:
        """A sweep's tasks before and after: the broken, then the fixed, then the rest."""
        if (sweep := episodes.latest_sweep(self._ledger, _number(query, "pairs"))) is None:
            raise InputError("No sweep has finished. Run `papergraft sweep`.")
        pairs = finalist_pairs(self._ledger, sweep)
        return sweep, sorted(pairs, key=lambda pair: (not pair.is_worse, not pair.is_better))

    def _tasks(self, query: Query) -> str:
        sweep, pairs = self._pairs(query)
        previews = [self._preview(pair.after) for pair in pairs]
        return self._filled("tasks", sweep=sweep, pairs=pairs, previews=previews)

    def _neighbours(self, query: Query) -> dict[str, str]:
        """Links to the episodes before and after this one, in the list that led here."""
        if (at := _number(query, "at")) is None:
            return {}
        start = max(0, at - 1)
        if "pairs" in query:
            near = [pair.ids for pair in self._pairs(query)[1][start : at + 2]]
        else:
            near = [row.id for row in self._found(query, at + 2 - start, start)[0]]
        return {
            "Previous" if place < at else "Next": "open?"
            + urlencode({**query, "ids": ids, "at": place})
            for place, ids in enumerate(near, start)
            if place != at
        }

    def _opened(self, query: Query, is_agreed: bool) -> str:
        if len(ids := query.get("ids", "").split()) not in (1, 2):
            raise InputError("Open one episode, or two.")
        rows = [episodes.find_episode(self._ledger, name) for name in ids]
        # A browser may fetch a link that nobody has clicked.
        is_paid = any([old, new] == ids for (old, _), new in list(self._pressed.items()))
        if not (is_agreed or is_paid) and any(row.split == "confirm" for row in rows):
            return self._filled("confirm", note=episodes.CONFIRM_NOTE)
        same_task = EpisodeFilter(task=rows[0].task, split=rows[0].split, limit=PAGE)
        others = [row for row in self._ledger.find_episodes(same_task)[0] if row not in rows]
        opened = [episodes.open_episode(self._ledger, row) for row in rows]
        sections = [list(each.sections()) for each in opened]
        names = (
            ["Champion", "Finalist"]
            if "pairs" in query
            else [row.modules or "An episode" for row in rows]
        )
        return self._filled(
            "opened",
            sides=list(zip(names, opened, sections, strict=False)),
            turns=list(aligned(*(each[0].blocks for each in sections))) if len(rows) == 2 else [],
            others=[(row, f"ids={rows[0].id}+{row.id}", self._preview(row)) for row in others],
            steps=self._neighbours(query),
            press=secrets.token_hex(8),
            afresh_note=episodes.AFRESH_NOTE,
        )

    def _filled(self, view: str, **values: Any) -> str:
        page = self._templates.get_template("viewer.html.jinja")
        return page.render(view=view, home=self._home, **values)


def _number(query: Query, name: str) -> int | None:
    if not (typed := query.get(name, "").strip()):
        return None
    if not (typed.isascii() and typed.isdecimal() and len(typed) < 10):
        raise InputError("A sweep is named by its number, such as 1.")
    return int(typed)
