"""What the pages and the reports share: the templates' settings, the style sheet, and line charts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from jinja2 import Environment, FileSystemLoader, StrictUndefined

Colour = Literal["blue", "green", "amber", "red", "grey"]
STYLE_FILE = Path(__file__).with_name("style.css")
MARK_ROOM = 24  # percent of a phone's chart, which one mark's label takes


@cache
def templates(*folders: Path) -> Environment:
    """They escape every value, and may also use `style.css` and `chart.html.jinja`."""
    loader = FileSystemLoader([*folders, STYLE_FILE.parent])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def up_to(cls, most: float, label: Callable[[float], str] = "{:g}".format) -> Self:
        """From 0, in at most four round steps."""
        unit = 10.0 ** math.floor(math.log10((most := most or 1) / 4))
        step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if 4 * unit * factor >= most)
        values = [step * place for place in range(math.ceil(round(most / step, 6)) + 1)]
        return cls(0, values[-1], [(value, label(value)) for value in values])

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)


class Line(NamedTuple):
    name: str  # in the legend
    points: Sequence[tuple[float, float]]
    colour: Colour = "blue"
    dashed: bool = False
    dots: Sequence[float] = ()  # a radius in pixels for each point


class Mark(NamedTuple):
    x: float
    label: str
    colour: Colour = "grey"


@dataclass(frozen=True)
class Chart:
    """`draw` in chart.html.jinja shows it."""

    title: str
    description: str  # for those who cannot see it
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marks: Sequence[Mark] = ()
    note: str = ""

    def left(self, x: float) -> float:
        return round(100 * self.x.share(x), 2)

    def top(self, y: float) -> float:
        return round(100 - 100 * self.y.share(y), 2)

    def anchor(self, x: float) -> str:
        return "start" if self.left(x) < 8 else "end" if self.left(x) > 92 else "middle"

    @property
    def spaced_marks(self) -> Iterator[tuple[Mark, bool]]:
        """Each with whether its label has room. The later ones come first to it."""
        taken = math.inf
        for mark in sorted(self.marks, reverse=True):
            has_room = self.left(mark.x) <= taken - MARK_ROOM
            taken = self.left(mark.x) if has_room else taken
            yield mark, has_room
