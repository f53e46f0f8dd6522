"""The grading page, in a real browser."""

import io
import json
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from rig.clips import SCENE
from rig.programs import run_undome
from undome.runtime.ports import find_free_port
from undome_cli.bench.service_process import UNDOME, run_process, stop_process

LEVELS = {"dark": 40, "pale": 200}


@contextmanager
def serve_grading(*arguments, port=None):
    port = port or find_free_port()
    command = [*UNDOME, "grade", *arguments, "--port", str(port)]
    with run_process(*command, stdout=subprocess.PIPE, text=True) as process:
        assert "Grade at" in process.stdout.readline()
        yield f"http://127.0.0.1:{port}"
        stop_process(process)


@pytest.fixture
def add_image(tmp_path):
    """Adds an input and its results from two simulated tools: one outputs a dark image, the other a pale one."""

    def write_image(name, level, size=(64, 36), **results):
        for directory, grey_level in ({"in": level} | LEVELS | results).items():
            (tmp_path / directory).mkdir(exist_ok=True)
            Image.new("L", size, grey_level).save(
                tmp_path / directory / f"{name}.{'png' if directory == 'in' else 'bmp'}"
            )

    return write_image


@pytest.fixture
def arguments(tmp_path):
    results = "--results", tmp_path / "dark", "--results", tmp_path / "pale"
    return tmp_path / "in", "-o", tmp_path / "output" / "grades.json", *results


def read_stored_grades(tmp_path):
    """Returns the (`dark`, `pale`) grades by rater and then by image name."""
    document = json.loads((tmp_path / "output" / "grades.json").read_text())
    return {
        rater: {
            document["pictures"][key]: tuple(answer["grades"][str(tmp_path / name)] for name in LEVELS)
            for key, answer in rater_answers.items()
        }
        for rater, rater_answers in document["answers"].items()
    }


def start_grading(page, url, name, progress):
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    expect_progress(page, progress)


def expect_progress(page, progress):
    expect(page.locator("#progress")).to_have_text(progress)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def measure_brightness(page):
    return np.asarray(Image.open(io.BytesIO(page.locator("#viewer img.visible").screenshot())).convert("L")).mean()


def grade_by_brightness(page, darker_grade="5", other_grade="2"):
    """Grades by keyboard from the displayed brightness, and votes for the darker of the two results."""
    first_brightness = measure_brightness(page)
    press_keys(page, "ArrowRight")
    keys = (
        [darker_grade, "b", "ArrowLeft", other_grade]
        if measure_brightness(page) < first_brightness
        else [other_grade, "ArrowLeft", darker_grade, "b"]
    )
    press_keys(page, *keys, "Enter")


def test_results_are_blind_load_together_and_are_identified_by_hash(page, idle_model, tmp_path):
    (image_directory := tmp_path / "in").mkdir()
    for index in range(2):
        Image.fromarray(SCENE.render_reflected(index)).save(image_directory / f"{index}.png")
    shutil.copy(image_directory / "0.png", image_directory / "copy.png")
    grades_path = tmp_path / "grades.json"
    blocked_routes = []
    finished_urls = []
    with serve_grading(image_directory, "-o", grades_path, "--model", "shipped", "--model", idle_model.folder) as url:
        page.route("**/picture?*result=*", lambda route: blocked_routes.append(route), times=1)
        page.on("requestfinished", lambda request: finished_urls.append(request.url))
        start_grading(page, url, "<b>Åsa", "Preparing the picture…")
        while sum("picture?" in finished_url for finished_url in finished_urls) < 2:
            page.wait_for_timeout(50)
        assert not page.locator("#task").is_visible()
        blocked_routes[0].continue_()
        expect_progress(page, "Picture 1 of 2")
        assert not any(name in page.content() + str(finished_urls) for name in ("shipped", "idle"))
        grade_by_brightness(page, other_grade="3")
        expect_progress(page, "Picture 2 of 2")
    moved_model = shutil.copytree(idle_model.folder, tmp_path / "moved")
    for path in list(image_directory.iterdir()):
        path.rename(path.with_stem(f"renamed-{path.stem}"))
    with serve_grading(image_directory, "-o", grades_path, "--model", moved_model, "--model", "shipped") as url:
        start_grading(page, url, " <B>ÅSA ", "Picture 2 of 2")
        expect(page.locator("#rater")).to_have_text("Grading as <b>Åsa, 1 done")
        grade_by_brightness(page, other_grade="3")
        expect_progress(page, "All 2 are graded. Thank you.")
    rows = [line.split() for line in run_undome("grade", "-o", grades_path).stdout.splitlines()]
    assert ["shipped", "5.000", "0", "0", "0", "0", "2", "2"] in rows
    assert [str(moved_model), "3.000", "0", "0", "2", "0", "0", "0"] in rows
    assert ["<b>Åsa", "2", "3.000", "5.000"] in rows


def test_stale_page_is_rejected_and_a_replaced_image_is_ungraded(page, add_image, arguments, tmp_path):
    add_image("m", 100)
    with serve_grading(*arguments, port=(port := find_free_port())) as url:
        start_grading(page, url, "Kim", "Picture 1 of 1")
        grade_by_brightness(page)
        expect_progress(page, "All 1 are graded. Thank you.")
    add_image("m", 110)
    with serve_grading(*arguments, port=port):
        start_grading(page, url, "Kim", "Picture 1 of 1")
    grade_by_brightness(page)
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved, because undome grade is not answering")
    add_image("a", 120)
    with serve_grading(*arguments, port=port):
        press_keys(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("have changed since this page was loaded")
    assert read_stored_grades(tmp_path) == {"kim": {"m.png": (5, 2)}}


def test_only_loaded_and_saved_answers_count_and_can_be_corrected(page, add_image, arguments, tmp_path):
    add_image("a", 100)
    add_image("b", 110)
    alert = page.get_by_role("alert")
    with serve_grading(*arguments) as url:
        page.route("**/picture?*result=*", lambda route: route.fulfill(body="no picture"), times=1)
        start_grading(page, url, "Kim", "The picture did not load, so it cannot be graded.")
        press_keys(page, "5", "b", "Enter")
        page.get_by_role("button", name="Try again").click()
        expect_progress(page, "Picture 1 of 2")
        press_keys(page, "3", "Enter")
        expect(alert).to_have_text("Result 2 has no grade yet.")
        press_keys(page, "ArrowLeft")
        (output_directory := tmp_path / "output").rename(tmp_path / "away")
        output_directory.touch()
        grade_by_brightness(page)
        expect(alert).to_contain_text("Nothing was saved")
        expect(alert).to_be_in_viewport()
        assert httpx.get(f"{url}/task?rater=Kim", trust_env=False).json()["done"] == 0
        output_directory.unlink()
        press_keys(page, "Enter")
        expect_progress(page, "Picture 2 of 2")

        press_keys(page, "p")
        expect_progress(page, "Picture 1 of 2, graded before")
        expect(page.locator("#versions")).to_contain_text("grade 5, best")
        grade_by_brightness(page, "4", "1")
        expect_progress(page, "Picture 2 of 2")
        assert list(read_stored_grades(tmp_path)["kim"].values()) == [(4, 1)]

        other_page = page.context.new_page()
        start_grading(other_page, url, "kim", "Picture 2 of 2")
        expect(other_page.locator("#note")).to_contain_text("Kim has graded 1 already")
        grade_by_brightness(page)
        expect_progress(page, "All 2 are graded. Thank you.")
        grade_by_brightness(other_page, "1", "1")
        expect(other_page.get_by_role("alert")).to_contain_text("under the same name")
        assert list(read_stored_grades(tmp_path)["kim"].values()) == [(4, 1), (5, 2)]

        task = httpx.get(f"{url}/task?rater=x", trust_env=False).json()
        answer = task | {"grades": dict.fromkeys(task["results"], 3), "best": task["results"], "replaces": None}
        with httpx.Client(base_url=url, trust_env=False) as client:
            assert client.post("/answer", json=answer, headers={"Origin": "http://other.example"}).status_code == 403
            out_of_range_grades = dict.fromkeys(task["results"], 6)
            for invalid_fields in (
                {"grades": out_of_range_grades},
                {"grades": {}},
                {"best": ["x"]},
                {"picture": "a"},
                {"rater": " "},
            ):
                assert client.post("/answer", json=answer | invalid_fields).is_client_error
            assert client.post("/answer", json=answer).is_success


def test_versions_share_a_zoom_and_identical_results_are_a_tie(page, add_image, arguments, tmp_path):
    add_image("large", 100, (1920, 1080), pale=LEVELS["dark"])
    visible_image = page.locator("#viewer img.visible")
    with serve_grading(*arguments) as url:
        start_grading(page, url, "Kim", "Picture 1 of 1")
        expect(page.locator("#note")).to_contain_text("identical, so this is a tie")
        assert visible_image.bounding_box()["width"] > 800
        expect(page.locator("#save")).to_be_in_viewport()
        press_keys(page, "+", "+", "+", "Shift+ArrowRight", "ArrowDown")
        bounds = visible_image.bounding_box()
        press_keys(page, "Space")
        expect(visible_image).to_have_attribute("alt", "The input")
        assert visible_image.bounding_box() == bounds
        assert bounds["width"] >= 3840
        assert bounds["x"] < -1280
        press_keys(page, "1", "Space", "4", "Enter")  # a grade for the input is ignored
        expect_progress(page, "All 1 are graded. Thank you.")
    tally = run_undome("grade", *arguments[1:3]).stdout
    rows = [line.split()[1:] for line in tally.splitlines()]
    assert "Tied for best" in tally
    assert rows.count(["4.000", "0", "0", "0", "1", "0", "0", "1"]) == 2
