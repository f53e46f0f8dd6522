import json
import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from rig import clips
from rig.clips import SCENE
from rig.oracle import Oracle
from rig.programs import run_undome
from rig.street import SUN, draw_street
from undome.errors import UndomeError
from undome.filter.options import Options
from undome_models.evaluation import comparison, metrics, pairs, veils, video
from undome_models.evaluation.methods import ModelMethod, ResultDirectory
from undome_models.evaluation.playback import Scene
from undome_models.render.scene import DomeScene


@given(st.integers(0, 1000), st.integers(7, 60), st.integers(7, 60), st.integers(1, 90))
def test_psnr_and_ssim_match_scikit_image(seed, height, width, noise_sigma):
    reference = SCENE.render_clean(0)[200 : 200 + height, 300 : 300 + width]
    noise = np.random.default_rng(seed).normal(0, noise_sigma, reference.shape)
    image = np.clip(reference + noise, 0, 255).astype(np.uint8)
    assert metrics.compute_psnr(image, reference) == pytest.approx(peak_signal_noise_ratio(reference, image))
    assert metrics.compute_ssim(image, reference) == pytest.approx(
        structural_similarity(reference, image, channel_axis=2)
    )


def make_scores(*psnrs):
    return [pairs.Score("", 20, psnr, 0.9, 0.9, None, 0, None, 1, 100, None) for psnr in psnrs]


def test_paired_t_test_matches_a_manual_calculation():
    differences = comparison.compute_differences({"a": make_scores(31, 34, 33, 38), "b": make_scores(30, 32, 30, 32)})
    # The differences 1, 2, 3 and 6 have a mean of 3 and a variance of 14 / 3.
    standard_error = (14 / 3 / 4) ** 0.5
    assert (differences[0].model, differences[0].minus, differences[0].mean, differences[0].t) == (
        "a",
        "b",
        3,
        pytest.approx(3 / standard_error),
    )
    assert differences[0].interval == pytest.approx(stats.t.interval(0.95, 3, 3, standard_error))
    assert differences[0].p == pytest.approx(2 * stats.t.sf(3 / standard_error, 3))
    assert [difference.minus for difference in differences[1:3]] == [comparison.INPUT] * 2
    assert differences[3].p is None
    assert metrics.compute_statistics([1, 2, 3, 6]) == {
        "mean": 3,
        "median": 2.5,
        "deviation": pytest.approx((14 / 3) ** 0.5),
    }


def test_summary_counts_regressions():
    oversubtracting_method = ModelMethod(Oracle(SCENE.dome.light * 3 + 0.05), Options())
    summary = pairs.summarise_scores(
        [pairs.score_pair("1-worn.png", SCENE.render_reflected(0), SCENE.render_clean(0), oversubtracting_method)]
    )
    assert summary["made_worse"] == 1
    assert summary["gain_by_kind"]["worn"] < 0
    assert summary["dark_specks"] > 0.1
    assert summary["clean_untouched"] == 0
    assert summary["worst_clean_psnr"] < 30


def test_evaluate_scores_pairs_and_rejects_an_unpaired_image(tmp_path):
    for name, image in (("reflected", SCENE.render_reflected(0)), ("clean", SCENE.render_clean(0))):
        (tmp_path / name).mkdir()
        Image.fromarray(image).save(tmp_path / name / "1.png")
    summary = json.loads(run_undome("evaluate", tmp_path, "--json").stdout)
    assert (
        summary["input_psnr"]
        == metrics.compute_psnr(SCENE.render_reflected(0), SCENE.render_clean(0))
        < summary["psnr"] - 4
    )
    (tmp_path / "clean" / "1.png").unlink()
    assert "has no twin" in run_undome("evaluate", tmp_path).stderr


def test_report_compares_a_model_with_a_results_directory(tmp_path, model, page):
    results_directory = tmp_path / "_<i>$\\nope$"
    for name, scene in (("reflected", SCENE.render_reflected), ("clean", SCENE.render_clean)):
        for directory in (tmp_path / name, results_directory / name):
            directory.mkdir(parents=True)
        for index in range(3):
            Image.fromarray(scene(index)).save(tmp_path / name / f"<b>{index}.png")
            Image.fromarray(255 - scene(index) if index == 1 else scene(index)).save(
                results_directory / name / f"<b>{index}.bmp"
            )
    report = tmp_path / "r.html"
    result = run_undome(
        "evaluate", tmp_path, "--model", "shipped", "--results", results_directory, "--json", "--report", report
    )
    summary = json.loads(result.stdout)
    html = report.read_text()
    assert list(summary["models"]) == ["shipped", str(results_directory)]
    assert summary["differences"][1]["p"] < 0.01
    assert [model_summary["made_worse"] for model_summary in summary["models"].values()] == [0, 1]
    assert "<b>" not in html
    assert "<i>" not in html
    assert {source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', html)} == {"data:image"}

    page.goto(report.as_uri())
    tables = page.locator("table")
    expect(tables.first.locator("tr").nth(1)).to_contain_text(f"Mean gain in PSNR, in dB{summary['gain']:.4g}")
    expect(tables.first.locator("tr")).to_have_count(9)
    expect(tables).to_contain_text(["Pairs scored", f"{model.hash}auto11cpu", "<b>1.png-", "<b>1.png", "SSIM mean"])
    page.get_by_role("button", name="Result").first.press("Enter")
    assert page.locator("dialog img").bounding_box()["width"] > 1200
    page.keyboard.press("ArrowLeft")
    expect(page.locator("dialog img")).to_have_attribute("alt", "Input")


def test_results_directory_must_match_its_inputs(tmp_path):
    image = np.zeros((8, 8, 3), np.uint8)
    for name, size in (("a.png", 8), ("b.png", 8), ("b.bmp", 8), ("c.png", 9)):
        Image.new("RGB", (size, 8)).save(tmp_path / name)
    results = ResultDirectory(tmp_path)
    summary = pairs.summarise_scores([pairs.score_pair("a.jpg", image + 9, image, results)])
    assert summary["psnr"] == metrics.IDENTICAL_DB
    assert summary["clean_untouched"] is None
    for name, message in (("b.jpg", "Keep one"), ("c.png", "is 9x8, and its input is 8x8"), ("d.png", "is missing")):
        with pytest.raises(UndomeError, match=message):
            results.get_result(name, image)


def test_lift_measures_raised_black_levels():
    clear = draw_street()
    assert veils.measure_black_lift(clear + 20, clear, clear + 5) == pytest.approx((20, 5), abs=0.1)
    assert veils.measure_black_lift(clear + 20, clear, cv2.subtract(clear, np.full(3, 10.0)))[1] == pytest.approx(
        10, abs=0.1
    )
    assert (
        veils.measure_black_lift(clear + 10, clear, clear)
        == veils.measure_black_lift(np.full_like(clear, 99), clear, clear)
        == (0, 0)
    )


def test_evaluate_scores_veils(tmp_path):
    for name, views in (
        ("now", (SUN.add_glare(draw_street()), draw_street(1))),
        ("reference", (draw_street(), draw_street(1))),
    ):
        (tmp_path / name).mkdir()
        for index, view in enumerate(views):
            Image.fromarray(view).save(tmp_path / name / f"{index}.png")
    summary = json.loads(run_undome("evaluate", tmp_path, "--json").stdout)
    assert (summary["known_views"], summary["touched"]) == (2, 1)
    assert summary["lift_removed"] > 0.8
    paths = tmp_path / "now" / "1.png", tmp_path / "reference" / "1.png"
    assert veils.score_view(paths, ModelMethod(Oracle(), Options()), seed=2).rendered_gain > 6


def test_video_trials_detect_a_no_op_filter(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "RINGS", video.RINGS[:1])
    scene = Scene.read(
        clips.write_video(tmp_path / "scene.mp4", clips.render_images(2, False, DomeScene((160, 90)), fps=3), fps=3)
    )
    summary = {name: value for trial in video.TRIALS for name, value in trial(scene, Oracle(), Options()).items()}
    assert summary["steady"]["live_gain"] == 0
    assert summary["appearing"]["missed"] == 1
    assert summary["pan"]["layer_kept"] == 0
    assert summary["untouched_without_ring"] == 1
