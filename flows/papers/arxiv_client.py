"""Live arXiv, through the arxiv package. It is the only code that sends arXiv anything."""

import json
import re
import tempfile
import time
from pathlib import Path

import arxiv
import requests
from platformdirs import user_cache_path

from papergraft.config import Arxiv, Papers
from papergraft.errors import InputError, PapergraftError
from papergraft.flows.papers.arxiv_transport import (
    MAX_BYTES,
    ArxivOutage,
    ArxivRefusal,
    ArxivTransport,
    TooLarge,
)
from papergraft.flows.papers.pool import Paper, arxiv_id, is_withdrawn
from papergraft.flows.papers.reading.document import Unreadable
from papergraft.harness.bundle import digest

CACHE_SECONDS = 24 * 3600
PDF_CACHE_SECONDS = 30 * CACHE_SECONDS
CONTROL = 'abs:"language model"'


class _Client(arxiv.Client):  # type: ignore[misc]
    """The package's client with our transport, which only a subclass can give it.

    By itself it has no timeout or size limit. Its spacing and retries are not shared between
    processes, and ignore Retry-After.
    """

    def __init__(self, config: Arxiv, transport: ArxivTransport) -> None:
        super().__init__(min(config.per_phrase, 100), delay_seconds=0, num_retries=0)
        self.query_url_format = f"{config.url.rstrip('/')}/api/query?{{}}"
        self.session: requests.Session = self._session
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, transport)


class ArxivClient:
    def __init__(self, config: Arxiv, window: Papers) -> None:
        self._config, self._window = config, window
        self._cache = user_cache_path("papergraft/arxiv", ensure_exists=True)
        self._client = _Client(config, ArxivTransport(config, self._cache))
        self._answering_until = 0.0

    def search(self, phrase: str) -> list[Paper]:
        """The most relevant papers that have the phrase, first submitted within the window."""
        if not re.fullmatch(r"[A-Za-z0-9 -]{1,200}", phrase):
            raise PapergraftError("A search phrase held symbols or was too long, and was not sent.")
        # arXiv's index splits words at hyphens.
        words, window = phrase.replace("-", " "), self._window
        parts = [f'(ti:"{words}" OR abs:"{words}")']
        if self._config.categories:
            parts.append(f"({' OR '.join(f'cat:{name}' for name in self._config.categories)})")
        if window.since or window.until:
            first = f"{window.since:%Y%m%d}" if window.since else "19910101"
            last = f"{window.until:%Y%m%d}" if window.until else "20991231"
            parts.append(f"submittedDate:[{first}0000 TO {last}2359]")
        papers = self._results(
            arxiv.Search(" AND ".join(parts), max_results=self._config.per_phrase)
        )
        return [p for p in papers if p.in_window(window) and not p.withdrawn]

    def lookup(self, name: str) -> Paper:
        for paper in self._results(arxiv.Search(id_list=[name], max_results=1)):
            if paper.withdrawn:
                raise InputError(f"{name} has been withdrawn from arXiv. Choose another paper.")
            return paper
        raise InputError(f"arXiv has no paper {name}. Check the id.")

    def withdrawn(self, names: list[str]) -> set[str]:
        papers = self._results(arxiv.Search(id_list=names, max_results=len(names)))
        return {paper.id for paper in papers if paper.withdrawn}

    def pdf(self, name: str) -> Path:
        """Download a paper's latest PDF. Raises Unreadable if it has none, or it is too large."""
        url = f"{self._config.url.rstrip('/')}/pdf/{arxiv_id(name)}"
        file = self._cache / f"{digest(url)}.pdf"
        if not _fresh(file, PDF_CACHE_SECONDS):
            try:
                response = self._client.session.get(url, headers={"User-Agent": "papergraft"})
            except TooLarge:
                raise Unreadable(f"its PDF is over the limit of {MAX_BYTES >> 20} MB") from None
            except ArxivRefusal:
                raise
            except ArxivOutage:
                # Some papers' PDFs never build. If all of arXiv is down, it is better to wait.
                self.require_answering()
                raise Unreadable("arXiv failed to send its PDF") from None
            if response.status_code != 200:
                raise Unreadable(f"arXiv has no PDF of it (HTTP {response.status_code})")
            _save(file, response.content)
        return file

    def require_answering(self) -> None:
        """Raises ArxivOutage unless a query that is sure to match does."""
        if not self._fetch(arxiv.Search(CONTROL, max_results=1)):
            raise ArxivOutage(
                "arXiv finds no papers even for a query that has thousands, so its search is down."
            )

    def _results(self, search: arxiv.Search) -> list[Paper]:
        file = self._cache / f"{digest([self._config.url, repr(search)])}.json"
        if _fresh(file, CACHE_SECONDS):
            return [Paper(**paper) for paper in json.loads(file.read_bytes())]
        if papers := self._fetch(search) or self._once_more(search):
            _save(file, json.dumps([paper.model_dump(mode="json") for paper in papers]).encode())
        return papers

    def _once_more(self, search: arxiv.Search) -> list[Paper]:
        """A failing arXiv returns no matches, so test it with a sure query and then retry."""
        if time.monotonic() > self._answering_until:
            self.require_answering()
            self._answering_until = time.monotonic() + 10 * self._config.interval_seconds
        return self._fetch(search)

    def _fetch(self, search: arxiv.Search) -> list[Paper]:
        try:
            results = list(self._client.results(search))
        except (arxiv.ArxivError, TooLarge, ValueError) as error:
            raise ArxivOutage(
                f"arXiv did not answer a query: {str(error) or 'its reply was too large'}.",
                "Check [arxiv] in papergraft.toml, then run the same command again.",
            ) from None
        papers = (
            Paper(
                id=name,
                title=" ".join(result.title.split())[:300],
                abstract=" ".join(result.summary.split())[:5000],
                published=result.published.date(),
                links=re.findall(r"https?://[^\s<>\"]+", result.comment or ""),
                withdrawn=is_withdrawn(result.comment or "", result.summary),
            )
            for result in sorted(results, key=lambda result: result.updated, reverse=True)
            if (name := arxiv_id(result.get_short_id()))
        )
        latest: dict[str, Paper] = {}
        for paper in papers:
            latest.setdefault(paper.id, paper)
        order = dict.fromkeys(arxiv_id(result.get_short_id()) for result in results)
        return [latest[name] for name in order if name]


def _fresh(file: Path, seconds: float) -> bool:
    return file.exists() and time.time() - file.stat().st_mtime < seconds


def _save(file: Path, data: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
        partial.write(data)
    Path(partial.name).chmod(0o644)  # The reader's sandbox may be another user.
    Path(partial.name).replace(file)
