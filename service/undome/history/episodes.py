"""Groups a camera's successive glare observations into episodes."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

MAX_GAP_S = 20.0  # a passing cloud or truck does not end an episode
MIN_CLOCK_STEP_S = 5.0  # a smaller difference between the wall clock and the monotonic clock is jitter or slewing


class Kind(StrEnum):
    RING = "ring"
    VEIL = "veil"
    BOTH = "ring and veil"


class Glare(NamedTuple):
    """The glare being removed at one instant."""

    kind: Kind
    strength: float
    is_forced: bool = False  # by `mode: always`, so it does not indicate the dome's condition


@dataclass
class Episode:
    start_s: float  # wall-clock time
    end_s: float  # the time of the last observation
    kind: Kind
    strength: float  # the maximum
    is_forced: bool = False
    id: int | None = None  # set when it is stored
    has_still: bool = False
    saved_start_s: float | None = field(default=None, compare=False)  # differs from `start_s` after a clock step


class EpisodeTracker:
    def __init__(self) -> None:
        self.current_episode: Episode | None = None
        self._last_observed_s = 0.0

    def add_observation(self, glare: Glare | None, now_s: float, wall_s: float) -> Episode | None:
        """Returns the episode that has just ended, if any. Durations use `now_s`, which clock changes do not affect."""
        ended_episode = None
        if self.current_episode and (
            now_s - self._last_observed_s > MAX_GAP_S or (glare and glare.is_forced != self.current_episode.is_forced)
        ):
            ended_episode = self.current_episode
            self.current_episode = None
        if glare is None:
            return ended_episode
        if episode := self.current_episode:
            episode.end_s += now_s - self._last_observed_s
            if abs(step_s := wall_s - episode.end_s) > MIN_CLOCK_STEP_S:
                # Move the episode with the clock. `start_s` is last, since changing it makes another thread save.
                episode.end_s += step_s
                episode.start_s += step_s
            episode.kind = glare.kind if glare.kind is episode.kind else Kind.BOTH
            episode.strength = max(episode.strength, glare.strength)
        else:
            self.current_episode = Episode(wall_s, wall_s, *glare)
        self._last_observed_s = now_s
        return ended_episode
