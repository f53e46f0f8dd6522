"""Estimates how long PTZ commands keep the view changing, which the camera does not report."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from undome.onvif.camera.client import CameraFaultError
from undome.onvif.elements import Element, find_element, find_text, get_qualified_name, parse_duration_s

SETTLE_S = 1.5  # deceleration, focusing and stream latency
POSITION_MOVE_S = 6.0  # the assumed duration of a move to a position
MAX_CONTINUOUS_S = 60.0  # applies if no Stop arrives
MIN_REPORTED_CHANGE_S = 0.25
POSITION_MOVES = ("tptz:AbsoluteMove", "tptz:RelativeMove", "tptz:GotoPreset", "tptz:GotoHomePosition")


def _is_zero_velocity(velocity: Element) -> bool:
    try:
        return not any(float(velocity.get(name, 0)) for name in "xy")
    except ValueError:
        return False


def _predict_axis_end_s(axis: str, previous_end_s: float, command: Element, now_s: float) -> float:
    name = get_qualified_name(command)
    stopped_s = min(previous_end_s, now_s + SETTLE_S)
    if name in POSITION_MOVES:
        return now_s + POSITION_MOVE_S + SETTLE_S
    if name == "tptz:Stop":
        return previous_end_s if find_text(command, f"tptz:{axis}") in ("false", "0") else stopped_s
    if (velocity := find_element(command, f"tptz:Velocity/tt:{axis}")) is None:
        return previous_end_s
    timeout_s = min(parse_duration_s(find_text(command, "tptz:Timeout")) or MAX_CONTINUOUS_S, MAX_CONTINUOUS_S)
    return stopped_s if _is_zero_velocity(velocity) else now_s + timeout_s + SETTLE_S


class MotionTracker:
    """`on_change` receives the number of seconds from now for which the view is changing."""

    def __init__(self, on_change: Callable[[float], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._on_change = on_change
        self._clock = clock
        self._axis_ends_s = {"PanTilt": 0.0, "Zoom": 0.0}  # the axes start and stop independently
        self._reported_end_s = 0.0

    def _predict_axis_ends_s(self, command: Element) -> dict[str, float]:
        return {
            axis: _predict_axis_end_s(axis, previous_end_s, command, self._clock())
            for axis, previous_end_s in self._axis_ends_s.items()
        }

    def _report_end(self, end_s: float) -> None:
        if abs(end_s - self._reported_end_s) > MIN_REPORTED_CHANGE_S:
            self._reported_end_s = end_s
            self._on_change(end_s - self._clock())

    @contextmanager
    def track_command(self, command: Element) -> Iterator[None]:
        """A move is reported before it is sent to the camera, and a stop only after the camera has accepted it."""
        if get_qualified_name(command) not in (*POSITION_MOVES, "tptz:ContinuousMove", "tptz:Stop"):
            yield
            return
        self._report_end(max(self._reported_end_s, *self._predict_axis_ends_s(command).values()))
        try:
            yield
            self._axis_ends_s = self._predict_axis_ends_s(command)
        except CameraFaultError:
            raise
        except Exception:  # the camera may or may not have executed the command
            self._axis_ends_s = {
                axis: max(end_s, self._axis_ends_s[axis]) for axis, end_s in self._predict_axis_ends_s(command).items()
            }
            raise
        finally:
            self._report_end(max(self._axis_ends_s.values()))
