"""`undome evaluate`."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.options import Options
from undome_cli.commands.common import (
    BackendOption,
    JsonOption,
    ModeOption,
    PassesOption,
    StrengthOption,
    create_progress_bar,
    print_table,
    require_extra,
)
from undome_cli.commands.methods import MethodsOption, open_methods

if TYPE_CHECKING:
    from undome_models.evaluation.methods import Method, ModelMethod


def _score_items[Item, Scorer, Result](
    items: Iterable[Item], item_count: int, methods: Mapping[str, Scorer], score_item: Callable[[Item, Scorer], Result]
) -> dict[str, list[Result]]:
    """Returns each method's score on each item."""
    scores = {name: list[Result]() for name in methods}
    with create_progress_bar() as progress:
        for item in progress.track(items, item_count, description="Scoring"):
            for name, method in methods.items():
                scores[name].append(score_item(item, method))
    return scores


def _print_summaries(summaries: dict[str, dict[str, Any]], as_json: bool) -> None:
    from undome_models.evaluation.tables import build_comparison_table

    if as_json:
        print(
            json.dumps(next(iter(summaries.values())) | ({"models": summaries} if len(summaries) > 1 else {}), indent=2)
        )
    else:
        print_table(*build_comparison_table(summaries, "scores"))


def _require_models(methods: dict[str, Method]) -> dict[str, ModelMethod]:
    from undome_models.evaluation.methods import ModelMethod

    models = {name: method for name, method in methods.items() if isinstance(method, ModelMethod)}
    if directories := methods.keys() - models.keys():
        raise UndomeError(
            f"{min(directories)} holds precomputed results, but this evaluation renders its own glare. Use --model."
        )
    return models


def _evaluate_veils(directory: Path, methods: Mapping[str, Method], as_json: bool, rendered: bool) -> None:
    from undome_models.data.pairs import find_pairs
    from undome_models.evaluation import veils

    pair_paths = find_pairs(directory, veils.NOW, veils.REFERENCE)
    seeded_paths = [(paths, index if rendered else None) for index, paths in enumerate(pair_paths)]
    scores = _score_items(
        seeded_paths, len(pair_paths), methods, lambda item, method: veils.score_view(item[0], method, item[1])
    )
    _print_summaries({name: veils.summarise_scores(method_scores) for name, method_scores in scores.items()}, as_json)


def _evaluate_time_lapse(directory: Path, labels_path: Path, methods: Mapping[str, Method], as_json: bool) -> None:
    from undome_models.evaluation import time_lapse

    sequences = time_lapse.read_sequences(directory, labels_path)
    scores = _score_items(
        sequences, len(sequences), methods, lambda *arguments: list(time_lapse.score_sequence(*arguments))
    )
    summaries = {name: time_lapse.summarise_scores(list(chain(*cameras))) for name, cameras in scores.items()}
    _print_summaries(summaries, as_json)


def _evaluate_video(clip: Path, models: dict[str, ModelMethod], as_json: bool) -> None:
    from undome_models.evaluation import video

    scene = video.Scene.read(clip)
    trials = video.TRIALS
    scores = _score_items(
        trials, len(trials), models, lambda trial, model: trial(scene, model.estimator, model.options)
    )
    summaries = {
        name: dict(item for metrics in method_scores for item in metrics.items())
        for name, method_scores in scores.items()
    }
    _print_summaries(summaries, as_json)


def _evaluate_pairs(
    directory: Path, methods: dict[str, Method], as_json: bool, report: Path | None, backend: str
) -> None:
    from undome_models.data.pairs import find_pairs, read_pair
    from undome_models.evaluation import comparison, pairs

    pair_paths = find_pairs(directory)
    decoded_pairs = (read_pair(*paths) for paths in pair_paths)
    scores = _score_items(decoded_pairs, len(pair_paths), methods, lambda pair, method: pairs.score_pair(*pair, method))
    differences = comparison.compute_differences(scores) if len(methods) > 1 else []
    if as_json:
        summaries = {name: pairs.summarise_scores(method_scores) for name, method_scores in scores.items()}
        comparison_fields = {"models": summaries, "differences": list(map(asdict, differences))} if differences else {}
        print(json.dumps(next(iter(summaries.values())) | comparison_fields, indent=2))
    else:
        print_table(*comparison.build_statistics_table(scores))
        print_table(*comparison.build_summary_table(scores))
        if differences:
            print_table(*comparison.build_difference_table(differences))
    if report:
        from undome_models.evaluation.report import write_report

        write_report(report, pair_paths, scores, methods, backend)


def evaluate(
    pairs: Annotated[
        Path,
        typer.Argument(
            exists=True,
            help="A directory with reflected/ and clean/, with now/ and reference/, or with time-lapses and "
            "labels.csv. Or a video with no glare.",
        ),
    ],
    models: MethodsOption = None,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="For pairs: an HTML file to write, with plots and pictures.")
    ] = None,
    rendered: Annotated[bool, typer.Option("--rendered", help="For now/ and reference/: add rendered veils.")] = False,
    as_json: JsonOption = False,
    mode: ModeOption = Options.mode,
    strength: StrengthOption = Options.strength,
    passes: PassesOption = Options.passes,
    backend: BackendOption = BackendName.CPU,
) -> None:
    """Score and compare models on pairs of pictures, on labelled time-lapses, or on a video with glare added."""
    from undome_models.data.pairs import has_pairs
    from undome_models.evaluation.time_lapse import find_labels_file
    from undome_models.evaluation.veils import NOW

    has_references = (pairs / NOW).is_dir() and not has_pairs(pairs)
    is_pairs = pairs.is_dir() and not has_references
    labels_path = find_labels_file(pairs) if is_pairs and not has_pairs(pairs) else None
    is_pairs = is_pairs and not labels_path
    if rendered and not has_references:
        raise UndomeError(f"--rendered needs a directory with now/ and reference/, and {pairs} is not one.")
    if report and (not is_pairs or report.suffix.lower() not in (".html", ".htm")):
        raise UndomeError(
            f"--report needs a directory with reflected/ and clean/, and a name that ends in .html. "
            f"The input is {pairs}, and --report is {report}."
        )
    if is_pairs and (report or len(models or ()) > 1):
        with require_extra("train"):
            import matplotlib  # noqa: F401  (fail now, and not after the scoring)
            import scipy  # noqa: F401

    methods = open_methods(models, backend, Options(mode, strength, passes))
    if has_references:
        _evaluate_veils(pairs, _require_models(methods) if rendered else methods, as_json, rendered)
    elif labels_path:
        _evaluate_time_lapse(pairs, labels_path, methods, as_json)
    elif is_pairs:
        _evaluate_pairs(pairs, methods, as_json, report, backend)
    else:
        _evaluate_video(pairs, _require_models(methods), as_json)
