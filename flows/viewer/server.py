"""The episode viewer's pages, served on loopback. They have no scripts, and load nothing."""

import secrets
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import request_response

from papergraft.errors import InputError, PapergraftError
from papergraft.flows.traces.detectors import MODES
from papergraft.flows.viewer import episodes
from papergraft.harness import HarnessError
from papergraft.helpers.addresses import listen
from papergraft.helpers.serving import server_for
from papergraft.ledger import EpisodeFilter, EpisodeRow, Ledger
from papergraft.sandbox.environments import Split

TEMPLATES = Path(__file__).parent
PAGE = 100
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
HEADERS = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer"}
HOST = "127.0.0.1"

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
                old = episodes.find_episode(self._ledger, query.get("ids", ""))
                return RedirectResponse(f"open?ids={old.id}+{self._rerun(old).id}", 303, HEADERS)
            if page == "open":
                html = self._opened(query.get("ids", "").split(), is_post)
            else:
                html = self._listing(query)
        except (PapergraftError, HarnessError, sqlite3.OperationalError) as error:
            status, html = 400, self._filled("problem", problem=str(error))
        return HTMLResponse(html.encode(errors="replace"), status, HEADERS)

    def _listing(self, query: dict[str, str]) -> str:
        names = ("task", "harness", "sign", "outcome", "split")
        typed = {name: query.get(name, "").strip() for name in (*names, "sweep", "offset")}
        if not all(typed[name].isdecimal() for name in ("sweep", "offset") if typed[name]):
            raise InputError("A sweep is named by its number, such as 1.")
        number, offset = int(typed["sweep"][:9] or 0) or None, int(typed["offset"][:9] or 0)
        words: Any = {name: typed[name] for name in names}
        wanted = EpisodeFilter(**words, sweep=number, limit=PAGE, offset=offset)
        rows, total = episodes.list_episodes(self._ledger, wanted)
        sweep = None if any(typed.values()) else episodes.latest_sweep(self._ledger, None)
        pairs = episodes.finalist_pairs(self._ledger, sweep) if sweep else []
        return self._filled(
            "listing",
            typed=typed,
            rows=rows,
            total=total,
            offset=offset,
            older=urlencode({**query, "offset": offset + PAGE}) if offset + PAGE < total else "",
            sweep=sweep,
            worse=[pair for pair in pairs if pair.is_worse],
            choices={
                "sign": list(MODES),
                "outcome": episodes.OUTCOMES,
                "split": get_args(Split),
            },
        )

    def _opened(self, ids: list[str], is_agreed: bool) -> str:
        if len(ids) not in (1, 2):
            raise InputError("Open one episode, or two.")
        rows = [episodes.find_episode(self._ledger, name) for name in ids]
        # A browser may fetch a link that nobody has clicked.
        if not is_agreed and any(row.split == "confirm" for row in rows):
            return self._filled("confirm", note=episodes.CONFIRM_NOTE)
        same_task = EpisodeFilter(task=rows[0].task, split=rows[0].split, limit=PAGE)
        others = [row for row in self._ledger.find_episodes(same_task)[0] if row not in rows]
        opened = [episodes.open_episode(self._ledger, row) for row in rows]
        return self._filled("opened", episodes=opened, others=others)

    def _filled(self, view: str, **values: Any) -> str:
        return self._templates.get_template("viewer.html.jinja").render(view=view, **values)
