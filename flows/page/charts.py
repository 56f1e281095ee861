"""The report's charts of effects, the search and the champion's history."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, pstdev

from papergraft.flows.history import Chapter
from papergraft.flows.page.facts import Month, Round
from papergraft.flows.page.svg import ACCENT, BAD, FAINT, INK, drawing, line, scale, tag, text
from papergraft.flows.promote.wording import points

WIDTH, ROW, Z = 900, 24, 1.96


def effects(chapter: Chapter) -> str:
    search = chapter.crossover
    rows = sorted(
        ((g, e) for g, e in search.effects.items() if e.episodes), key=lambda r: -r[1].gain
    )
    if not rows:
        return ""
    low = min(-0.05, *(e.gain - Z * e.sd for _, e in rows))
    high = max(0.05, *(e.gain + Z * e.sd for _, e in rows))
    x, bottom = scale(low, high, 270, WIDTH - 80), ROW * len(rows) + 8
    parts, step = [], next(s for s in (5, 10, 20, 50, 1000) if 100 * (high - low) / s < 10)
    for tick in range(math.ceil(100 * low / step) * step, math.floor(100 * high) + 1, step):
        at = x(tick / 100)
        parts += [
            line(at, 0, at, bottom),
            text(f"{tick:+d}" if tick else "0", at, bottom + 16, "middle", FAINT),
        ]
    parts.append(line(x(0), 0, x(0), bottom, FAINT))
    for number, (gene, effect) in enumerate(rows):
        y, chosen = ROW * number + 14, gene in (search.finalist or ())
        colour = (
            ACCENT if chosen else BAD if gene in {*search.dropped, *search.held_back} else FAINT
        )
        name = f"{chapter.parent[gene][:24]} (champion)" if gene in chapter.parent else gene[:36]
        parts += [
            text(name, 255, y + 4, "end", font_weight=600 if chosen else 400),
            line(
                x(effect.gain - Z * effect.sd),
                y,
                x(effect.gain + Z * effect.sd),
                y,
                colour,
                stroke_width=2,
            ),
            tag(
                "circle",
                tip=f"{effect.episodes} episodes",
                cx=x(effect.gain),
                cy=y,
                r=4.5,
                fill=colour,
            ),
            text(points(effect.gain), WIDTH - 10, y + 4, "end", colour),
        ]
    return drawing("Each module's effect", WIDTH, bottom + 26, parts)


def search(rounds: Sequence[Round], chapter: Chapter) -> str:
    if not rounds:
        return ""
    ends = list(accumulate(len(each.rewards) for each in rounds))
    x, (y, parts) = scale(0, ends[-1], 50, WIDTH - 30), _shares()
    parts += [
        text(f"{n:,}", x(n), 222, "middle", FAINT) for n in (ends[-1] * k // 4 for k in range(5))
    ]
    parts.append(text("Episodes so far", WIDTH / 2, 242, "middle", FAINT))
    level = y(chapter.audit.solved_share)
    parts.append(line(50, level, WIDTH - 30, level, INK, stroke_dasharray="5 4"))
    placed = [(x(end), fmean(each.rewards), each) for end, each in zip(ends, rounds, strict=True)]
    bred = [(at, y(mean)) for at, mean, each in placed if each.harnesses > 1]
    parts += [line(*start, *end, ACCENT) for start, end in pairwise(bred)]
    for at, mean, (harnesses, rewards) in placed:
        error = Z * pstdev(rewards) / math.sqrt(len(rewards))
        low, high = y(max(0, mean - error)), y(min(1, mean + error))
        colour = ACCENT if harnesses > 1 else FAINT
        tip = f"{mean:.0%} in {len(rewards)} episodes of {harnesses} harnesses"
        parts.append(line(at, low, at, high, colour, opacity="0.4", stroke_width=2))
        parts.append(tag("circle", tip=tip, cx=at, cy=y(mean), r=4.5, fill=colour))
    return drawing("Mean reward in each round", WIDTH, 250, parts)


def history(months: Sequence[Month]) -> str:
    if len(months) < 2:
        return ""
    x, (y, parts) = scale(0, len(months) - 1, 100, WIDTH - 80), _shares()
    parts += [
        line(x(n), y(a.solved), x(n + 1), y(b.solved), ACCENT, stroke_width=2)
        for n, (a, b) in enumerate(pairwise(months))
    ]
    for number, month in enumerate(months):
        tip = f"{month.day}: {month.solved:.0%}"
        parts.append(tag("circle", tip=tip, cx=x(number), cy=y(month.solved), r=4.5, fill=ACCENT))
        if number % math.ceil(len(months) / 10) == 0:
            parts.append(text(f"Sweep {month.sweep}", x(number), 222, "middle", FAINT))
    return drawing("The champion in each sweep", WIDTH, 230, parts)


def _shares() -> tuple[Callable[[float], float], list[str]]:
    y, parts = scale(0, 1, 200, 12), []
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts += [
            line(50, y(share), WIDTH - 30, y(share)),
            text(f"{share:.0%}", 42, y(share) + 4, "end", FAINT),
        ]
    return y, parts
