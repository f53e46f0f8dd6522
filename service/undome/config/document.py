"""Parses a YAML file's bytes into plain data, and substitutes `${VARIABLES}`.

A value may be a password, so no error quotes one. Nor do errors include PyYAML's messages, which quote values.
"""

import os
import re
from typing import Any, ClassVar

import yaml

from undome.config.key_locations import KeyLocations, KeyPath
from undome.errors import UndomeError

MAX_BYTES = 1 << 20
MAX_VALUES = 50_000  # aliases can expand a small file into a huge document
MAX_DEPTH = 8
TOO_LARGE_MESSAGE = f"it nests too deeply (over {MAX_DEPTH} levels) or contains too many values (over {MAX_VALUES})"
QUOTING_HINT = "put a value with symbols in single quotes."
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_TAG_PREFIX = "tag:yaml.org,2002:"
_SUPPORTED_TAGS = {_TAG_PREFIX + name for name in ("str", "null", "int", "float", "bool", "seq", "map")}


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as strings for the schema to convert. YAML itself would read 0123 as 83 and `off` as false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


_TextLoader.add_implicit_resolver(_TAG_PREFIX + "merge", re.compile("^<<$"), ["<"])
_TextLoader.add_implicit_resolver(_TAG_PREFIX + "null", re.compile("^(?:~|null|)$"), ["~", "n", ""])


def _get_line_number(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


class _NodeReader:
    """Builds the data from YAML nodes, and records each key's line number."""

    def __init__(self) -> None:
        self.locations = KeyLocations()
        self._remaining_values = MAX_VALUES

    def _check_limits(self, value_count: int, depth: int) -> None:
        self._remaining_values -= value_count
        if self._remaining_values < 0 or depth > MAX_DEPTH:
            raise UndomeError(TOO_LARGE_MESSAGE)

    def read_value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._check_limits(1, len(path))
        if node.tag not in _SUPPORTED_TAGS:
            raise UndomeError(
                f"line {_get_line_number(node)}: YAML parses a value that starts with ! as a tag, so {QUOTING_HINT}"
            )
        if isinstance(node, yaml.MappingNode):
            return self._read_section(node, path)
        if isinstance(node, yaml.SequenceNode):
            self.locations.list_paths.add(path)
            return [self.read_value(item, (*path, str(index))) for index, item in enumerate(node.value)]
        if node.tag == _TAG_PREFIX + "str":
            return _VARIABLE.sub(lambda match: self._substitute_variable(match, path), node.value)
        try:
            return yaml.constructor.SafeConstructor().construct_object(node, deep=True)
        except ValueError, LookupError, yaml.YAMLError:
            raise UndomeError(
                f"line {_get_line_number(node)}: the value does not match its tag. Remove the tag."
            ) from None

    def _collect_entries(self, node: yaml.Node, path: KeyPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """The mapping's explicit keys override those merged with <<. Among merged mappings, the first wins."""
        if not isinstance(node, yaml.MappingNode):
            raise UndomeError(f"line {_get_line_number(node)}: << takes only settings.")
        self._check_limits(1 + len(node.value), 0)
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UndomeError(
                    f"line {_get_line_number(key)}: a key must be a word. Check the brackets, and {QUOTING_HINT}"
                )
            if key.value in entries:
                subject = f"the key {key.value}" if self.locations.is_key_quotable((*path, key.value)) else "this key"
                raise UndomeError(f"line {_get_line_number(key)}: {subject} is duplicated. Remove or rename one.")
            entries[key.value] = key, value
        if "<<" in entries and entries["<<"][0].tag == _TAG_PREFIX + "merge":
            _, merged = entries.pop("<<")
            for merged_node in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                entries = self._collect_entries(merged_node, path) | entries
                self._check_limits(len(entries), 0)
        return entries

    def _read_section(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        """An empty section, or a setting without a value, takes its defaults."""
        section = {}
        for name, (key, item) in self._collect_entries(node, path).items():
            self.locations.line_numbers[*path, name] = _get_line_number(key)
            value = self.read_value(item, (*path, name))
            if name in ("password", "admin_password") and value is None:  # such as an unquoted one that starts with #
                setting = self.locations.format_path((*path, name))
                raise UndomeError(f"{setting}: is empty. Put it in single quotes, or remove the line.")
            if value is not None or path == ("cameras",):
                section[name] = {} if value is None else value
        return section

    def _substitute_variable(self, match: re.Match[str], path: KeyPath) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            # A name that is not uppercase may be part of a password, so it is not quoted.
            subject = f"the environment variable {match[2]}" if match[2].isupper() else "a ${VARIABLE} in it"
            raise UndomeError(f"{self.locations.format_path(path)}: {subject} is not set")
        return os.environ[match[2]]


def _convert_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> UndomeError:
    marks = [error.context_mark, error.problem_mark]  # an unclosed quote is detected much later
    mark = next(filter(None, marks if isinstance(error, yaml.scanner.ScannerError) else marks[::-1]), None)
    problem = "this is not valid YAML"
    if isinstance(error, yaml.composer.ComposerError):
        problem = "this is an unknown *alias, a repeated &anchor or a second document"
    elif any(space in data.decode(errors="replace") for space in "\t\xa0"):
        problem += ", and the file contains tabs or non-breaking spaces"
    return UndomeError(f"line {mark.line + 1 if mark else 1}: {problem}. Indent with spaces, and {QUOTING_HINT}")


def parse_document(data: bytes) -> tuple[dict[str, Any], KeyLocations]:
    if len(data) > MAX_BYTES:
        raise UndomeError(f"it exceeds the limit of {MAX_BYTES >> 20} MB for a config file")
    reader = _NodeReader()
    try:
        root = yaml.compose(data, _TextLoader)
        document = root and reader.read_value(root, ())
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, data) from None
    except yaml.YAMLError:
        raise UndomeError("it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UndomeError(TOO_LARGE_MESSAGE) from None
    except ValueError, OverflowError:
        raise UndomeError(f"a backslash in double quotes is not a valid escape, so {QUOTING_HINT}") from None
    if not isinstance(document, dict):
        raise UndomeError(f"it {'is empty, and ' if document is None else ''}must hold settings such as `cameras:`")
    return document, reader.locations
