"""Putting together the research brief, for a sweep that proposes no change."""

from collections.abc import Iterator

from papergraft.flows.stages.brief import Failure, ResearchBrief
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.stage import MAIN_GAPS, Audit
from papergraft.flows.stages.s3_topics import reading
from papergraft.flows.stages.s3_topics.reading import PAPERS, Reading
from papergraft.flows.stages.s3_topics.stage import LEAST_PROMISE
from papergraft.flows.stats.gate import points
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.results import GenerationResult
from papergraft.flows.traces.detectors import MODES
from papergraft.ledger import ID_CHARS, Store

OFFERED = 8  # The most promising papers for a failure, from which the research model chooses.


class Briefing:
    def __init__(self, context: StageContext, found: GenerationResult) -> None:
        self._context, self._found, self._audit = context, found, found.audit
        ledger, sweep = context.project.ledger, context.store.sweep
        stores = [
            Store(ledger, r.id) for r in ledger.sweeps()[: sweep - 1] if r.state == "finished"
        ]
        self._last_audit = stores[-1].salvage(*stored.AUDIT) if stores else None
        self._last_brief = stores[-1].salvage(*stored.BRIEF) if stores else None

    def brief(self) -> ResearchBrief:
        audit = self._audit
        return ResearchBrief(
            episodes=audit.episodes - audit.unscored,
            failed=audit.failed,
            is_diagnosed=bool(audit.diagnoses),
            failures=list(self._diagnosed() if audit.diagnoses else self._by_signs()),
        )

    def _diagnosed(self) -> Iterator[Failure]:
        audit, research, gaps = self._audit, self._context.research, self._audit.main_gaps
        offered = [self._offered(place, gap.category) for place, gap in enumerate(gaps)]
        advised = []
        if research.researcher and gaps:
            voice, model = research.researcher, research.in_words()
            inputs = reading.Inputs(gaps=gaps, papers=offered, model=model, voice=voice)
            advised = research.run(reading.STAGE, inputs).gaps
        has_roles = len(self._context.project.config.agent_models) > 1
        for place, (gap, advice) in enumerate(zip(gaps, advised, strict=True)):
            yield Failure(
                kind=gap.category,
                title=audit.categories[place].name,
                lacks=gap.gap,
                role=gap.role if has_roles else "",
                count=gap.failures,
                trend=self._trend(gap.category, by_sign=False),
                episode=self._episode(audit.episodes_of(place)),
                first_step=advice.first_step,
                papers=[self._with_outcome(paper) for paper in advice.papers],
                tried=list(self._without_papers(place)),
            )

    def _offered(self, place: int, kind: str) -> list[Reading]:
        hits = {hit.id: hit for each in self._found.literature.hits.values() for hit in each}
        members = [paper for topic in self._found.topics.topics for paper in topic.papers]
        fitting = [p for p in members if p.mends == place and (p.promise or 0) >= LEAST_PROMISE]
        fitting.sort(key=lambda paper: (not paper.chosen, -(paper.promise or 0)))
        new = [Reading(id=p.id, title=p.title, abstract=hits[p.id].abstract) for p in fitting]
        earlier = self._last_brief.failures if self._last_brief else []
        old = [p for each in earlier if each.kind == kind for p in each.papers if p.abstract]
        return list({paper.id: paper for paper in (*new[:OFFERED], *old)}.values())

    def _by_signs(self) -> Iterator[Failure]:
        """Only a module's own card says that its paper addresses a sign."""
        audit, gain_of = self._audit, self._found.crossover.gain_of
        solved = max(1, audit.episodes - audit.failed - audit.unscored)
        telling = [
            sign
            for sign, count in audit.modes.items()
            if count / audit.failed > audit.solved_modes.get(sign, 0) / solved
        ]
        for sign in telling[:MAIN_GAPS]:
            cards = [c for c in self._found.implement.candidates if sign in c.card.addresses]
            tried = [c for c in cards if c.card.paper_id and self._acted(c.name)]
            papers = {
                each.card.paper_id: Reading(
                    id=each.card.paper_id,
                    title=each.card.paper_title,
                    advice=f"The module {each.card.name} is built on it. {each.card.mechanism}",
                    outcome=self._outcome(each.name),
                )
                for each in sorted(tried, key=lambda each: -(gain_of(each.name) or 0))[:PAPERS]
            }
            yield Failure(
                kind=sign,
                title=MODES[sign],
                count=audit.modes[sign],
                trend=self._trend(sign, by_sign=True),
                episode=self._episode([audit.examples[sign][0]]),
                papers=list(papers.values()),
            )

    def _acted(self, name: str) -> bool:
        """A module that changes nothing in these episodes does not fit their failure."""
        search = self._found.crossover
        if trial := search.trials.get(name):
            return trial.unchanged < trial.failures + trial.successes
        return name in search.effects and name not in search.no_use

    def _outcome(self, name: str) -> str:
        search = self._found.crossover
        if trial := search.trials.get(name):
            broke = f" and broke {trial.broke} of {trial.successes} solved tasks" * bool(
                trial.successes
            )
            return f"In a trial, {name} fixed {trial.fixed} of {trial.failures} failures{broke}."
        if (effect := search.effects.get(name)) and effect.episodes:
            return f"In the search, {name} seemed to add {points(effect.gain)} points, unconfirmed."
        return ""

    def _with_outcome(self, paper: Reading) -> Reading:
        written = self._found.implement
        said = [
            self._outcome(each.name) or f"The module {each.name} {each.outcome}."
            for each in written.attempts
            if each.order.paper_id == paper.id
        ]
        said += [self._outcome(each.name) for each in written.edits if each.paper_id == paper.id]
        return paper.model_copy(update={"outcome": " ".join(filter(None, said)) or paper.outcome})

    def _without_papers(self, place: int) -> Iterator[str]:
        """An edit is written for all the failures at once, so it stands under the first."""
        written = self._found.implement
        for each in written.attempts:
            if each.aim == place and not each.order.paper_id:
                yield self._outcome(each.name) or f"The module {each.name} {each.outcome}."
        for edit in written.edits if place == 0 else ():
            if outcome := self._outcome(edit.name):
                yield f"{edit.name}, in {edit.edit.file}: {edit.reason} {outcome}"

    def _episode(self, numbers: list[int]) -> str:
        """Those from production come after the champion's own, and are not stored as episodes."""
        results = self._context.episodes.champion_results
        return next((results[n].key[:ID_CHARS] for n in numbers if n < len(results)), "")

    def _trend(self, kind: str, by_sign: bool) -> str:
        if not (last := self._last_audit) or not (by_sign or last.diagnoses or not last.failed):
            return ""

        def share(audit: Audit) -> str:
            count = audit.modes.get(kind, 0) if by_sign else audit.kinds[kind]
            # Only some failures are diagnosed, if there are many.
            scale = 1 if by_sign else audit.failed / max(1, len(audit.diagnoses))
            return f"{count * scale / max(1, audit.episodes - audit.unscored):.0%}"

        now = share(self._audit)
        return f"This kind was in {share(last)} of episodes at the last sweep, and is in {now} now."
