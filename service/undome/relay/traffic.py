"""A relay's input and output traffic: current rates and daily totals."""

from collections import deque

from undome.media.timing import RateMeter
from undome.relay.spec import RelayReport

DAY_S = 24 * 3600
DAY_SAMPLES = 24


class TrafficMeter:
    def __init__(self) -> None:
        self._meters = RateMeter(), RateMeter(), RateMeter()
        self._hourly_samples: deque[tuple[float, int, int]] = deque(maxlen=DAY_SAMPLES + 1)

    def update_rates(self, report: RelayReport, now_s: float) -> None:
        """Daily totals cover the last day, or are extrapolated from the time since the first frame."""
        totals = report.frames_out, report.bytes_in * 8, report.bytes_out * 8
        report.fps, report.bitrate_in, report.bitrate_out = (
            meter.measure_rate(total, now_s) for meter, total in zip(self._meters, totals, strict=True)
        )
        if report.bytes_out and (
            not self._hourly_samples or now_s - self._hourly_samples[-1][0] >= DAY_S / DAY_SAMPLES
        ):
            self._hourly_samples.append((now_s, report.bytes_in, report.bytes_out))
        if self._hourly_samples and (days := (now_s - self._hourly_samples[0][0]) / DAY_S):
            _, bytes_in, bytes_out = self._hourly_samples[0]
            report.daily_bytes_in = (report.bytes_in - bytes_in) / days
            report.daily_bytes_out = (report.bytes_out - bytes_out) / days
