"""Formats key paths for error messages. A key may be a misplaced password or URL, so not every key is quoted."""

import difflib
import re
from dataclasses import dataclass, field

from undome.config.schema import Section

_CAMERA_NAME = re.compile(r"[\w -]{1,48}")  # looser than a valid name, so that common typos are quoted
MIN_SIMILARITY = 0.75
DEFAULTS = "defaults"  # merged into the cameras before validation, so it is not in the schema

KeyPath = tuple[str, ...]


def _collect_setting_names(section: type[Section]) -> set[str]:
    return set(section.model_fields).union(*map(_collect_setting_names, section.__subclasses__()))


def _resembles_setting_name(key: str) -> bool:
    settings = _collect_setting_names(Section) | {DEFAULTS}
    if key in settings:
        return True
    if not re.fullmatch(r"[A-Za-z_-]+", key) or re.match(r"(?i)(admin[_-]?)?password(?![_-]?file$).", key):
        return False
    return bool(difflib.get_close_matches(key.lower(), settings, 1, MIN_SIMILARITY))


@dataclass(frozen=True)
class KeyLocations:
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)  # of each key in the file
    list_paths: set[KeyPath] = field(default_factory=set)

    def is_key_quotable(self, path: KeyPath) -> bool:
        """True if the last key of `path` is safe to quote."""
        if path[:-1] in self.list_paths:
            return True
        if path[:-1] == ("cameras",):
            return bool(_CAMERA_NAME.fullmatch(path[-1]))
        return not {"password", "admin_password"} & set(path[:-1]) and _resembles_setting_name(path[-1])

    def format_path(self, path: KeyPath) -> str:
        def format_key(prefix: KeyPath) -> str:
            if self.is_key_quotable(prefix):
                return prefix[-1]
            return f"(the key on line {self.line_numbers[prefix]})" if prefix in self.line_numbers else "(a key)"

        return ".".join(format_key(path[:end]) for end in range(1, len(path) + 1))
