"""Logging that redacts secrets and counts repeated messages."""

import logging
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from urllib.parse import quote

REPEAT_INTERVAL_S = 60.0
MAX_TRACKED_MESSAGES = 500
_REPLACEMENT = r"\g<1>***"  # each pattern's first group is the text before the secret
# A message may contain such text by coincidence: one or two words, a small number, or punctuation.
_COMMON_TEXT = re.compile(r"(?:[A-Za-z][a-z]{,14}|[A-Z]{,15})(?: [a-z]{1,15})?|[\w .:-]{1,5}|[\W_]{1,3}")
_SECRET_NAME = r"(?i:pas(?:s|swd|sword)?|pwd?|psw|secret|token|auth|key)"
_URL = re.compile(r"""\w:/\S+""")  # a URL that was parsed as a file path has lost a slash
_LOGIN = re.compile(r"""(:/+[^:/'"]*:).*(?=@)""")
_FIELD = re.compile(rf"""({_SECRET_NAME}=)(?:(?!_[a-z]+=)[^&'"])+""")
_PATH_AFTER_LOGIN = re.compile(r"""(:\*\*\*@[^/]+/)([^'"]+)""")
_BASIC_LOGIN = re.compile(r"(?i)(authorization\W+basic )[\w+/=]+")

_secrets: set[str] = set()
_public_names = {__file__, logging.__file__}  # tracebacks contain these directories
_patterns: list[re.Pattern[str]] = []
_path_segment_pattern: re.Pattern[str] | None = None
_lock = threading.Lock()


def _build_alternation(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})"


def register_secrets(values: Iterable[str], public_names: Iterable[str] = ()) -> None:
    """`public_names` are strings that messages contain intentionally, such as camera and host names.

    A secret is redacted wherever it appears, unless it is a common word or part of a public name. Redacting those
    everywhere would corrupt other messages and reveal the secret, so they are redacted only in password positions.
    """
    global _patterns, _path_segment_pattern
    with _lock:
        _secrets.update(filter(None, values))
        _public_names.update(public_names)
        common_secrets = {
            value for value in _secrets if _COMMON_TEXT.fullmatch(value) or any(value in name for name in _public_names)
        }
        forms = {value: {value, quote(value, safe="", errors="replace"), repr(value)[1:-1]} for value in _secrets}
        any_secret = _build_alternation(form for value in _secrets for form in forms[value])
        distinctive_secret = _build_alternation(
            form for value in _secrets for form in forms[value] - (common_secrets & {value})
        )
        patterns = (
            rf"(){distinctive_secret}",
            rf"(:){any_secret}(?=@)",
            rf"""({_SECRET_NAME}(?:=|['"]?\s*[:=]\s*b?['"])){any_secret}(?![^\W_])""",
            rf"(?m)({_SECRET_NAME}: ){any_secret}(?=[,}}]|$)",
            rf"([(\[]b?'|, b?'){any_secret}(?='[,)\]])",  # in the repr of a tuple or a list
        )
        _patterns = [re.compile(pattern) for pattern in patterns]
        _path_segment_pattern = re.compile(rf"(?<![^/]){any_secret}(?![^/?])")


def _redact_url(match: re.Match[str]) -> str:
    """Redacts the parts of a URL that contain a password, whether or not it is registered."""
    url = _FIELD.sub(_REPLACEMENT, _LOGIN.sub(_REPLACEMENT, match[0]))
    path = _PATH_AFTER_LOGIN.search(url)
    if path and _path_segment_pattern and _path_segment_pattern.search(path[2]):
        return _PATH_AFTER_LOGIN.sub(_REPLACEMENT, url)  # the whole path: a gap in a well-known one reveals the secret
    return url


def redact_secrets(text: str) -> str:
    for pattern in (*_patterns, _BASIC_LOGIN):
        text = pattern.sub(_REPLACEMENT, text)
    return _URL.sub(_redact_url, text)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        timestamp = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{timestamp} {record.levelname.lower()}: {redact_secrets(super().format(record))}"


class RepeatFilter(logging.Filter):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._history: dict[str, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        emitted_s, suppressed_count = self._history.pop(message, (-REPEAT_INTERVAL_S, 0))
        if len(self._history) >= MAX_TRACKED_MESSAGES:
            del self._history[next(iter(self._history))]
        if record.levelno >= logging.WARNING and self._clock() - emitted_s < REPEAT_INTERVAL_S:
            self._history[message] = emitted_s, suppressed_count + 1
            return False
        self._history[message] = self._clock(), 0
        if suppressed_count:
            record.msg = f"{message} (and {suppressed_count} times since this was last shown)"
            record.args = None
        return True


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter())
    handler.addFilter(RepeatFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("undome", "undome_models"):
        logging.getLogger(package).setLevel(logging.INFO)
    sys.excepthook = lambda *error: logging.critical("undome crashed", exc_info=error)
    # By default Python prints these without redaction.
    threading.excepthook = lambda error: logging.critical("a thread crashed", exc_info=error.exc_value)
    sys.unraisablehook = lambda error: logging.error("an error was ignored", exc_info=error.exc_value)
    logging.captureWarnings(True)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about unusual images, which are decoded or rejected anyway
