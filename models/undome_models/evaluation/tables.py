"""Metric tables, shared by the terminal output and the HTML report."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Table(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def format_cell(value: object) -> str:
    return "not known" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _flatten_summary(summary: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    cells: dict[str, str] = {}
    for name, value in summary.items():
        cells |= (
            _flatten_summary(value, f"{prefix}{name}: ")
            if isinstance(value, dict)
            else {prefix + name: format_cell(value)}
        )
    return cells


def build_comparison_table(summaries: Mapping[str, Mapping[str, Any]], *excluded_keys: str) -> Table:
    """Builds a table with a row per metric and a column per model."""
    columns = [
        _flatten_summary({key: summary[key] for key in summary if key not in excluded_keys})
        for summary in summaries.values()
    ]
    return Table(("Figure", *summaries), [(name, *(column[name] for column in columns)) for name in columns[0]])
