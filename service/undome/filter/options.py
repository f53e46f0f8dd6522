"""The filter's user options. The config, the command line and REST all take their defaults from here."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, cast

# Both are in fractions of the image's size, from its top left corner.
type Rectangle = tuple[float, float, float, float]  # left, top, right and bottom
type Polygon = tuple[tuple[float, float], ...]  # the x and y of each corner
type Area = Rectangle | Polygon


def get_corners(area: Area) -> Polygon:
    if isinstance(area[0], int | float):
        left, top, right, bottom = cast(Rectangle, area)
        return (left, top), (right, top), (right, bottom), (left, bottom)
    return cast(Polygon, area)


class Mode(StrEnum):
    AUTO = "auto"
    ALWAYS = "always"
    OFF = "off"


class Range(NamedTuple):
    min: int
    max: int


STRENGTH = Range(0, 1)
PASSES = Range(1, 4)
HELP = {
    "mode": "`always` skips the test of whether there is a reflection.",
    "strength": "How much of the reflection to remove.",
    "veils": "Remove veils too, by comparing each view with a clearer picture of it.",
    "untouched": "Areas to leave alone, in shares of the picture: each `[left, top, right, bottom]`, or a polygon's "
    "corners as `[[x, y], [x, y], [x, y]]`.",
    "passes": "For pictures: more can help on a strong reflection.",
}


@dataclass(frozen=True)
class Options:
    mode: Mode = Mode.AUTO
    strength: float = 1.0
    passes: int = 1  # still images only
    untouched: tuple[Area, ...] = ()
    veils: bool = True

    @property
    def is_off(self) -> bool:
        return self.mode == Mode.OFF or self.strength == 0

    def get_threshold(self, auto_threshold: float) -> float:
        return 0.0 if self.mode == Mode.ALWAYS else auto_threshold
