"""Summary tables of several models, and significance tests of their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from undome_models.evaluation.metrics import compute_statistics
from undome_models.evaluation.pairs import METRICS, Score, summarise_scores
from undome_models.evaluation.tables import Table, build_comparison_table

INPUT = "(untouched input)"
DECIMALS = {"psnr": 2, "ssim": 4}
SIGNIFICANCE = 0.01
STATISTICS_HEADINGS = ("Model", "PSNR mean", "median", "deviation", "SSIM mean", "median", "deviation")
DIFFERENCE_HEADINGS = (
    "Model",
    "Minus",
    "Metric",
    "Difference",
    "95% interval",
    "t",
    "p",
    f"Significant at {SIGNIFICANCE}",
)

Scores = Mapping[str, Sequence[Score]]
"""By model name. Every model is scored on the same pairs in the same order."""


@dataclass(frozen=True)
class Difference:
    model: str
    minus: str
    metric: str
    mean: float
    interval: tuple[float, float] | None  # None, like `t` and `p`, if the differences have no variance
    t: float | None
    p: float | None

    def format_row(self) -> tuple[str, ...]:
        decimals = DECIMALS[self.metric]
        leading_cells = self.model, self.minus, self.metric.upper(), f"{self.mean:+.{decimals}f}"
        if self.interval is None or self.p is None:
            return *leading_cells, "", "", "", "no test: the differences do not vary"
        interval = " to ".join(f"{bound:+.{decimals}f}" for bound in self.interval)
        return *leading_cells, interval, f"{self.t:.2f}", f"{self.p:.2g}", "yes" if self.p < SIGNIFICANCE else "no"


def collect_metric_values(scores: Scores, metric: str) -> dict[str, np.ndarray]:
    input_values = np.array([getattr(score, f"input_{metric}") for score in next(iter(scores.values()))])
    model_values = {
        name: np.array([getattr(score, metric) for score in model_scores]) for name, model_scores in scores.items()
    }
    return model_values | {INPUT: input_values}


def build_summary_table(scores: Scores) -> Table:
    """Tabulates the summary metrics that `build_statistics_table` omits."""
    return build_comparison_table(
        {name: summarise_scores(list(model_scores)) for name, model_scores in scores.items()},
        "scores",
        "spread",
        *METRICS,
    )


def build_difference_table(differences: Sequence[Difference]) -> Table:
    return Table(DIFFERENCE_HEADINGS, [difference.format_row() for difference in differences])


def build_statistics_table(scores: Scores) -> Table:
    columns = {metric: collect_metric_values(scores, metric) for metric in DECIMALS}
    rows = [
        (
            name,
            *(
                f"{statistic:.{DECIMALS[metric]}f}"
                for metric in columns
                for statistic in compute_statistics(columns[metric][name].tolist()).values()
            ),
        )
        for name in (INPUT, *scores)
    ]
    return Table(STATISTICS_HEADINGS, rows)


def compute_differences(scores: Scores) -> list[Difference]:
    """Runs a paired t-test between every two models, and between each model and the input."""
    from scipy import stats  # imported here, so that scoring one model needs no extra dependency

    differences = []
    for metric in DECIMALS:
        for (model, model_values), (baseline, baseline_values) in combinations(
            collect_metric_values(scores, metric).items(), 2
        ):
            mean = float((model_values - baseline_values).mean())
            if np.ptp(model_values - baseline_values) == 0:
                differences.append(Difference(model, baseline, metric, mean, None, None, None))
                continue
            test = stats.ttest_rel(model_values, baseline_values)
            low, high = map(float, test.confidence_interval())
            differences.append(
                Difference(model, baseline, metric, mean, (low, high), float(test.statistic), float(test.pvalue))
            )
    return differences
