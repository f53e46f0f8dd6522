"""Writes a comparison as one self-contained HTML file."""

import base64
import io
from collections.abc import Mapping, Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from undome.files import write_atomically
from undome.media.views import encode_jpeg
from undome_models.data.pairs import read_pair
from undome_models.data.photos import resize_image
from undome_models.evaluation import comparison
from undome_models.evaluation.comparison import INPUT, Scores
from undome_models.evaluation.methods import Method, ModelMethod
from undome_models.evaluation.metrics import IDENTICAL_DB
from undome_models.evaluation.pairs import LAMP_LEVEL, SPECK_LEVELS
from undome_models.evaluation.tables import Table, format_cell

EXAMPLE_COUNT = 3  # per section
MAX_IMAGE_WIDTH = 1920
PAGES_DIRECTORY = Path(__file__).with_name("pages")
AXIS_LABELS = {"psnr": "PSNR (dB)", "ssim": "SSIM"}
METRIC_DESCRIPTIONS = {
    "gain": "Mean gain in PSNR, in dB",
    "made_worse": "Pairs made worse",
    "clean_untouched": "Share of the clean pictures left exactly as they were",
    "worst_clean_psnr": f"The most harm to a clean picture, as its PSNR. {IDENTICAL_DB:g} is none",
    "gain_by_kind": "Mean gain in dB on pairs of the kind",
    "dark_specks": f"Share of pixels with a colour over {SPECK_LEVELS} levels below the clean picture",
    "lamps_kept": f"Brightness kept where the clean picture is at {LAMP_LEVEL} or more. 1 is all",
    "detail_kept": "Fine detail against the clean picture's. 1 is the same",
    "pairs": "Pairs scored",
}


def _encode_data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _encode_image(rgb: np.ndarray) -> str:
    width = min(MAX_IMAGE_WIDTH, rgb.shape[1])
    return _encode_data_url(
        encode_jpeg(resize_image(rgb, (width, max(1, len(rgb) * width // rgb.shape[1])))), "image/jpeg"
    )


def _render_plots(scores: Scores, metric: str) -> str:
    columns = comparison.collect_metric_values(scores, metric)
    axis_label = AXIS_LABELS[metric]
    labels = [name.replace("$", r"\$") for name in columns]  # Matplotlib parses $...$ as a formula
    figure = Figure((12, 1.8 + max(2.5, 0.45 * len(columns))), layout="constrained")
    box_axes, scatter_axes = figure.subplots(1, 2)
    box_axes.boxplot(list(columns.values()), orientation="horizontal", tick_labels=labels)
    box_axes.set(title=f"{metric.upper()} over all pairs. Further right is better", xlabel=axis_label)
    box_axes.invert_yaxis()
    markers = [scatter_axes.scatter(columns[INPUT], columns[name], s=12) for name in scores]
    scatter_axes.axline((columns[INPUT][0],) * 2, slope=1, color="grey", linewidth=1)
    scatter_axes.set(title="Each pair. Below the line it was made worse")
    scatter_axes.set(xlabel=f"{axis_label} of the input", ylabel=f"{axis_label} of the result")
    scatter_axes.legend(markers, labels[:-1], fontsize="small")
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": None})
    return _encode_data_url(buffer.getvalue(), "image/png")


def _describe_metrics(summary_table: Table) -> Table:
    """Relabels the terminal's table with `METRIC_DESCRIPTIONS`, in order of importance."""
    rows = [
        (f"{description} {name.partition(': ')[2]}".strip(), *cells)
        for key, description in METRIC_DESCRIPTIONS.items()
        for name, *cells in summary_table.rows
        if name.partition(": ")[0] == key
    ]
    return Table(summary_table.headings, rows)


def _build_settings_table(methods: Mapping[str, Method], backend: str) -> Table:
    def format_row(method: Method) -> tuple[str, ...]:
        if not isinstance(method, ModelMethod):
            return "a folder of results", method.hash, *["not known"] * 4
        options = method.options
        return "a model", method.hash, options.mode, format_cell(options.strength), str(options.passes), backend

    headings = "Name", "What it is", "Hash", "Mode", "Strength", "Passes", "Back end"
    return Table(headings, [(name, *format_row(method)) for name, method in methods.items()])


def _build_regression_tables(scores: Scores) -> tuple[Table, Table]:
    worse = Table(("Model", "Pair", "Gain (dB)"), [])
    changed = Table(("Model", "Picture", "PSNR afterwards (dB)"), [])
    for model, model_scores in scores.items():
        ranked = sorted(model_scores, key=lambda score: score.gain)
        worse.rows.extend((model, score.name, f"{score.gain:+.2f}") for score in ranked if score.gain < 0)
        changed.rows.extend(
            (model, score.name, f"{score.clean_psnr:.2f}") for score in model_scores if score.is_clean_harmed
        )
    return worse, changed


def _collect_examples(
    pairs: Sequence[tuple[Path, Path]], scores: Scores, methods: Mapping[str, Method]
) -> dict[str, list]:
    def encode_images(images: Mapping[str, np.ndarray]) -> dict[str, str]:
        return {label: _encode_image(rgb) for label, rgb in images.items()}

    def build_pair_example(model: str, index: int) -> tuple[str, dict[str, str]]:
        name, reflected, clean = read_pair(*pairs[index])
        images = {"Input": reflected, "Result": methods[model].get_result(name, reflected).picture, "Clean": clean}
        return f"{name}: {scores[model][index].gain:+.2f} dB", encode_images(images)

    def build_clean_example(model: str, index: int) -> tuple[str, dict[str, str]]:
        name, _, clean = read_pair(*pairs[index])
        result = methods[model].get_clean_result(name, clean)
        images = {"Clean": clean, "Result": result.picture if result else clean}
        return f"{name}: {scores[model][index].clean_psnr:.2f} dB", encode_images(images)

    examples = {}
    for model, model_scores in scores.items():
        ranked = np.argsort([score.gain for score in model_scores]).tolist()
        count = min(EXAMPLE_COUNT, (len(model_scores) + 1) // 2)
        harmed = sorted((score.clean_psnr, index) for index, score in enumerate(model_scores) if score.is_clean_harmed)
        examples[f"Best pairs of {model}"] = [build_pair_example(model, index) for index in ranked[::-1][:count]]
        examples[f"Worst pairs of {model}"] = [build_pair_example(model, index) for index in ranked[:count]]
        examples[f"Clean pictures that {model} changed most"] = [
            build_clean_example(model, index) for _, index in harmed[:EXAMPLE_COUNT]
        ]
    return examples


def write_report(
    path: Path, pairs: Sequence[tuple[Path, Path]], scores: Scores, methods: Mapping[str, Method], backend: str
) -> None:
    template = Environment(loader=FileSystemLoader(PAGES_DIRECTORY), autoescape=True).get_template("report.html")
    worse, changed = _build_regression_tables(scores)
    gain_rows = [
        (name, *(f"{model_scores[index].gain:+.2f}" for model_scores in scores.values()))
        for index, name in enumerate(reflected_path.name for reflected_path, _ in pairs)
    ]
    html = template.render(
        pairs=len(pairs),
        directory=pairs[0][0].absolute().parents[1].name,
        version=version("undome"),
        day=date.today(),
        figures=_describe_metrics(comparison.build_summary_table(scores)),
        settings=_build_settings_table(methods, backend),
        spreads=comparison.build_statistics_table(scores),
        differences=comparison.build_difference_table(comparison.compute_differences(scores)),
        worse=worse,
        changed=changed,
        unknown=[model for model, model_scores in scores.items() if model_scores[0].clean_psnr is None],
        gains=Table(("Pair", *scores), gain_rows),
        plots={metric.upper(): _render_plots(scores, metric) for metric in AXIS_LABELS},
        examples=_collect_examples(pairs, scores, methods),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8", "replace")
