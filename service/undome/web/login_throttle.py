"""Throttles and logs failed logins by source address."""

import asyncio
import ipaddress
import logging
import time
from collections import Counter
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

FREE_ATTEMPTS = 5
ATTEMPT_INTERVAL_S = 1.0  # between throttled attempts. One free attempt is restored per interval
MAX_WAITING_PER_SOURCE = 8
MAX_SOURCES = 4096
LOG_INTERVAL_S = 60.0
MAX_NAMED_SOURCES = 10


def get_source_address(host: str) -> str:
    """Maps a global IPv6 address to its /64, since one client may use any address in it."""
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return "an unknown address"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    if address.ipv4_mapped:
        return str(address.ipv4_mapped)
    return str(ipaddress.ip_network((address, 64), strict=False) if address.is_global else address)


class FailureLog:
    """Logs a source's first failure immediately, and later ones as one count per `interval_s`."""

    def __init__(self, interval_s: float = LOG_INTERVAL_S) -> None:
        self._interval_s = interval_s
        self._counts: Counter[str] = Counter()

    def record_failure(self, source: str) -> None:
        if not self._counts:
            asyncio.get_running_loop().call_later(self._interval_s, self._log_summary)
        if source not in self._counts:
            if len(self._counts) < MAX_NAMED_SOURCES:
                log.warning("a wrong HTTP username or password came from %s", source)
            else:
                source = "other addresses"
        self._counts[source] += 1

    def _log_summary(self) -> None:
        counts = self._counts
        self._counts = Counter()
        if counts.total() > len(counts) or len(counts) > MAX_NAMED_SOURCES:
            summary = ", ".join(f"{count} from {source}" for source, count in counts.most_common())
            log.warning("HTTP logins refused in the last %g s: %s", self._interval_s, summary)


class TooManyAttemptsError(Exception):
    pass


@dataclass
class _SourceState:
    recovered_at_s: float = 0  # when all its free attempts are restored
    waiting_count: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class LoginThrottle:
    def __init__(self, interval_s: float = ATTEMPT_INTERVAL_S) -> None:
        self._interval_s = interval_s
        self._sources: dict[str, _SourceState] = {}  # sources with failures, the most recent last
        self._waiting_count = 0
        self._failure_log = FailureLog()

    async def throttle_attempt(self, source: str, is_valid: bool, max_waiting: int) -> None:
        """Returns when the result of the attempt may be revealed to `source`.

        Valid and invalid attempts are delayed and rejected equally, or the delay would reveal a correct guess.
        """
        state = self._sources.get(source)
        if state is None or (not state.waiting_count and self._get_delay_s(state) <= 0):
            self._record_attempt(source, is_valid)
            return
        if state.waiting_count >= MAX_WAITING_PER_SOURCE or self._waiting_count >= max_waiting:
            self._failure_log.record_failure(source)
            raise TooManyAttemptsError("Too many wrong passwords came from this address, so this one was not tried.")
        state.waiting_count = state.waiting_count + 1
        self._waiting_count = self._waiting_count + 1
        try:
            async with state.lock:
                await asyncio.sleep(self._get_delay_s(state))
                self._record_attempt(source, is_valid)
        finally:
            state.waiting_count = state.waiting_count - 1
            self._waiting_count = self._waiting_count - 1

    def _get_delay_s(self, state: _SourceState) -> float:
        return state.recovered_at_s - (FREE_ATTEMPTS - 1) * self._interval_s - time.monotonic()

    def _record_attempt(self, source: str, is_valid: bool) -> None:
        if is_valid:
            return
        self._failure_log.record_failure(source)
        state = self._sources[source] = self._sources.pop(source, _SourceState())
        state.recovered_at_s = max(state.recovered_at_s, time.monotonic()) + self._interval_s
        if len(self._sources) > MAX_SOURCES:
            del self._sources[next(iter(self._sources))]
