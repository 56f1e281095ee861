"""The horizon's curves, as one SVG picture."""

from collections.abc import Iterator, Mapping

from papergraft.flows.page.svg import ACCENT, BAD, FAINT, drawing, line, scale, tag, text
from papergraft.flows.studies.horizon import Conditioning, Curves, Share

PANEL, HEIGHT = 330, 280


def plot(found: Curves, conditioning: Conditioning | None) -> str:
    step = found.longest // len(found.turn_accuracy)
    by_turn = dict(enumerate(found.turn_accuracy, 1))
    by_length = {step * n: share for n, share in enumerate(found.task_accuracy, 1)}
    horizon = f"over {found.longest}" if found.horizon is None else f"{found.horizon:.1f}"
    parts = [
        *_panel(0, "Turn accuracy", "Turn", by_turn),
        *_panel(1, f"Task accuracy: horizon {horizon}", "Length", by_length, found.horizon),
    ]
    if conditioning:
        by_rate = {round(100 * rate): share for rate, share in conditioning.accuracy.items()}
        title = f"Accuracy at turn {conditioning.turn}"
        parts += _panel(2, title, "Wrong answers in the history, %", by_rate)
    label = "Accuracy by length, with 95% intervals"
    return drawing(label, PANEL * (3 if conditioning else 2), HEIGHT, parts)


def _panel(
    place: int, title: str, axis: str, shares: Mapping[int, Share], mark: float | None = None
) -> Iterator[str]:
    left, right, most = PANEL * place + 50, PANEL * (place + 1) - 20, max(shares)
    x, y = scale(0, most, left, right), scale(0, 1, HEIGHT - 50, 40)
    yield text(title, left, 22, font_weight=600)
    yield text(axis, (left + right) / 2, HEIGHT - 10, "middle", FAINT)
    for quarter in range(5):
        yield line(left, y(quarter / 4), right, y(quarter / 4))
        yield text(f"{25 * quarter}%", left - 6, y(quarter / 4) + 4, "end", FAINT)
    for tick in sorted({most * quarter // 4 for quarter in range(5)}):
        yield text(f"{tick:,}", x(tick), HEIGHT - 32, "middle", FAINT)
    lows, highs, values = (
        [f"{x(at):.1f},{y(getattr(share, name)):.1f}" for at, share in shares.items()]
        for name in ("low", "high", "value")
    )
    yield tag("polygon", points=" ".join(lows + highs[::-1]), fill=ACCENT, opacity="0.15")
    yield tag("polyline", points=" ".join(values), fill="none", stroke=ACCENT, stroke_width=2)
    for at, share in shares.items() if len(shares) <= 10 else ():
        yield tag("circle", tip=f"{share.value:.0%}", cx=x(at), cy=y(share.value), r=4, fill=ACCENT)
    if mark is not None:
        yield line(x(mark), y(0), x(mark), y(1), BAD, stroke_dasharray="5 4")
