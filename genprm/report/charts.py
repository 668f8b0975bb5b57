"""The geometry of a line chart. The template draws it as SVG."""

import math
from collections.abc import Mapping, Sequence

from genprm.records import Json

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 460, 250, 44, 14, 12, 40
_BAR, _LABEL = 8, 36  # from one to the next
Lines = Mapping[str, Sequence[Sequence[float]]]  # a point is x and y, and perhaps the ends of a bar
Named = tuple[str, float]


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low or 1) / 4
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return [count * step for count in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]


def _spaced(ticks: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    """Without the labels that would run into another. The two ends stay."""
    kept = [ticks[0]]
    for tick in ticks[1:-1]:
        if min(tick[0] - kept[-1][0], ticks[-1][0] - tick[0]) >= _LABEL:
            kept.append(tick)
    return [*kept, ticks[-1]]


def _shifts(places: Mapping[str, Sequence[float]]) -> dict[tuple[str, float], float]:
    """Bars at one place stand side by side, and inside the plot."""
    shifts: dict[tuple[str, float], float] = {}
    for x in {x for xs in places.values() for x in xs}:
        names = [name for name, xs in places.items() if x in xs]
        width = _BAR * (len(names) - 1)
        start = min(max(x - width / 2, LEFT), WIDTH - RIGHT - width)
        shifts |= {(name, x): start + _BAR * number - x for number, name in enumerate(names)}
    return shifts


def _row(name: str, x: float, y: float, *ends: float) -> list[str]:
    return [name, f"{x:g}", f"{y:.3g}" + (" [{:.0f}, {:.0f}]".format(*ends) if ends else "")]


def line_chart(
    title: str,
    x_label: str,
    lines: Lines,
    doubling: bool = False,
    levels: Sequence[Named] = (),
    mark: Named | None = None,
) -> Json:
    """`doubling` spaces the x axis by powers of two. `levels` are heights to draw across, and `mark` a place on x."""
    xs = [point[0] for line in lines.values() for point in line]
    ys = [y for line in lines.values() for point in line for y in point[1:]] + [y for _, y in levels]
    doubling = doubling and len(set(xs)) > 1
    x_ticks = sorted(set(xs)) if doubling else _ticks(0, max(xs))
    y_ticks = _ticks(min(ys), max(ys))
    scale = math.log2 if doubling else float

    def x_of(x: float) -> float:
        return round(
            LEFT + (WIDTH - LEFT - RIGHT) * (scale(x) - scale(x_ticks[0])) / (scale(x_ticks[-1]) - scale(x_ticks[0])), 1
        )

    def y_of(y: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]), 1)

    shifts = _shifts({name: [x_of(x) for x, _, *ends in line if ends] for name, line in lines.items()})
    placed = {
        name: [(x_of(x) + shifts.get((name, x_of(x)), 0), *map(y_of, heights)) for x, *heights in line]
        for name, line in lines.items()
    }
    return {
        "title": title,
        "x_label": x_label,
        "size": (WIDTH, HEIGHT),
        "x_ticks": _spaced([(x_of(x), f"{x:g}") for x in x_ticks]),
        "y_ticks": [(y_of(y), f"{y:g}") for y in y_ticks],
        "dots": max(map(len, lines.values())) <= 12,
        "lines": [(name, [(x, y) for x, y, *_ in line]) for name, line in placed.items()],
        "bars": [[(x, *ends) for x, _, *ends in line if ends] for line in placed.values()],
        "levels": [(name, y_of(y)) for name, y in levels],
        "mark": mark and (mark[0], x_of(mark[1])),
        "table": {"header": ["", x_label, "value"], "rows": [_row(name, *at) for name in lines for at in lines[name]]},
    }
