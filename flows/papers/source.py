"""Where a project's papers come from. A curated source never touches the network."""

import copy
from collections.abc import Iterable
from datetime import date
from functools import cached_property
from pathlib import Path

from papergraft.config import ARXIV, CATALOGUE
from papergraft.errors import InputError
from papergraft.flows.papers.arxiv_client import ArxivClient
from papergraft.flows.papers.pool import CATALOGUE_FILE, Paper, Pool, arxiv_id, pooled, read_pool
from papergraft.flows.papers.reading.document import Document, Unreadable
from papergraft.flows.papers.reading.files import SUFFIXES, read_document
from papergraft.helpers.workers import in_parallel
from papergraft.project import Project

MAX_FILES = 5000


class PaperSource:
    def __init__(self, project: Project) -> None:
        self.project, self._config = project, project.config.papers
        self.online = self._config.source == ARXIV
        self.seen: set[str] = set()
        self._path = (
            CATALOGUE_FILE
            if self._config.source == CATALOGUE
            else project.root / self._config.source
        )

    def arxiv(self) -> ArxivClient:
        return ArxivClient(self.project.config.arxiv, self._config)

    def narrowed(self, since: date | None, seen: Iterable[str]) -> "PaperSource":
        """For a sweep that follows others. It keeps what has been read."""
        narrower = copy.copy(self)
        narrower._config = self._config.model_copy(update={"since": since})
        narrower.seen = set(seen)
        return narrower

    @property
    def pool(self) -> Pool | None:
        """Every new curated paper within the window, or the one to try. arXiv is searched."""
        if self._config.only:
            return Pool(papers=[self._only])
        if not (pool := self._whole):
            return None
        inside = [p for p in pool.papers if p.in_window(self._config) and p.id not in self.seen]
        return pool.model_copy(update={"papers": inside})

    def withdrawn(self, names: Iterable[str]) -> set[str]:
        """Those of these papers that the source says have been withdrawn."""
        if self._whole:
            return set(self._whole.withdrawn).intersection(names)
        wanted = sorted(set(filter(None, map(arxiv_id, names))))
        return self.arxiv().withdrawn(wanted) if wanted else set()

    @cached_property
    def _whole(self) -> Pool | None:
        if self.online:
            return None
        return self._folder() if self._path.is_dir() else read_pool(self._path)

    @cached_property
    def _only(self) -> Paper:
        name = str(self._config.only)
        return self.find(str(path) if (path := self.project.root / name).is_file() else name)

    def find(self, name: str) -> Paper:
        """The paper in a file, or with an id."""
        if (path := Path(name)).is_file():
            document = read_document(path, self.project.ledger)
            if document.problem:
                raise InputError(f"Cannot read {path}: {document.problem}. Use another copy.")
            return _paper(document, path.name, str(path.absolute()))
        wanted = arxiv_id(name)
        if self._whole is None and wanted:
            return self.arxiv().lookup(wanted)
        for paper in self._whole.papers if self._whole else ():
            if paper.id == (wanted or name):
                return paper
        among = "an arXiv id" if self.online else f"a paper in {self._config.source}"
        raise InputError(f"{name} is neither a file nor {among}. Check its spelling.")

    def document(self, paper: Paper) -> Document:
        """The paper's text, or else its abstract and the reason."""
        try:
            if paper.file:
                folder = self._path if self._path.is_dir() else self._path.parent
                file = folder / paper.file
            elif self.online:
                file = self.arxiv().pdf(paper.id)
            else:
                raise Unreadable("the source holds only abstracts")
            document = read_document(file, self.project.ledger)
        except Unreadable as reason:
            document = Document(problem=str(reason))
        known = {"id": paper.id, "title": paper.title, "abstract": paper.abstract}
        return document.model_copy(update={**known, "links": [*paper.links, *document.links]})

    def _folder(self) -> Pool:
        files = [f for f in sorted(self._path.rglob("[!.]*")) if f.suffix.lower() in SUFFIXES]
        if not 0 < len(files) <= MAX_FILES:
            raise InputError(
                f"{self._path} holds {len(files)} PDF and Markdown files. Name a folder that holds "
                f"from 1 to {MAX_FILES}."
            )
        ledger = self.project.ledger
        documents = in_parallel("Reading", files, lambda f: read_document(f, ledger, pages=2))
        named = {str(f.relative_to(self._path)): d for f, d in zip(files, documents, strict=True)}
        pool = pooled([_paper(d, name, name) for name, d in named.items() if not d.problem])
        unreadable = {name: d.problem for name, d in named.items() if d.problem}
        if not pool.papers:
            name, problem = min(unreadable.items())
            raise InputError(f"No file in {self._path} is readable. For {name}, {problem}.")
        return pool.model_copy(update={"unreadable": unreadable})


def _paper(document: Document, name: str, file: str) -> Paper:
    return Paper(
        id=document.id or arxiv_id(Path(name).name) or name,
        title=document.title or Path(name).stem,
        abstract=document.abstract,
        file=file,
    )
