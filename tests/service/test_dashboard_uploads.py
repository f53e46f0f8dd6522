"""Image uploads on the dashboard, and the API reference page."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from rig.clips import SCENE
from rig.programs import find_program

ORIENTATION_TAG = 0x0112


@pytest.fixture(scope="module")
def service(launch_for_module):
    return launch_for_module({})


@pytest.fixture
def page(page, service):
    page.goto(service.get_http_url("/"))
    return page


@pytest.fixture
def ring_path(tmp_path):
    Image.fromarray(SCENE.render_reflected(0)).save(path := tmp_path / "<b>ring.png")
    return path


def locate_result(page, path):
    return page.locator(".result", has=page.get_by_role("heading", name=path.name, exact=True))


def drop_files(page, *paths):
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths))}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 9, "y": 9, "data": data | {"dragOperationsMask": 1}}
        )


def test_each_selected_file_gets_a_result_that_can_be_saved(page, service, ring_path, tmp_path):
    Image.fromarray(SCENE.render_clean(0)).resize((3840, 2160)).save(large_path := tmp_path / "large.jpg")
    for path in (ring_path, large_path, ring_path):
        page.locator("#drop input").set_input_files(path)
    expected_messages = ["A reflection was removed", "It was left as it is", "A reflection was removed"]
    expect(page.locator(".verdict")).to_contain_text(expected_messages)
    with page.expect_download() as download:
        locate_result(page, ring_path).first.get_by_role("button", name="Save the cleaned picture").press("Enter")
    assert download.value.path().read_bytes() == service.send_request("/v1/clean", ring_path.read_bytes())


def test_dropping_several_files_at_once(page, ring_path, tmp_path):
    (directory := tmp_path / "holiday").mkdir()
    (notes := tmp_path / "notes.txt").write_text("not a picture")
    drop_files(page, directory, notes, ring_path)
    expect(page.locator(".verdict")).to_contain_text(["This is a folder", "was refused", "A reflection was removed"])


def test_the_comparison_is_correct_for_images_that_browsers_render_incorrectly(page, tmp_path):
    reflected = Image.fromarray(SCENE.render_reflected(0))
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    reflected.save(tiff := tmp_path / "ring.tiff")
    reflected.transpose(Image.Transpose.ROTATE_90).save(rotated := tmp_path / "turned.webp", exif=exif, quality=95)
    reflected.putalpha(128)
    reflected.save(translucent := tmp_path / "faint.png")
    drop_files(page, tiff, rotated, translucent)
    for path in (tiff, rotated, translucent):
        canvas = locate_result(page, path).locator("canvas")
        expect(canvas).to_have_attribute("width", "640")
        locate_result(page, path).get_by_label("Show what was removed").check()
        removed = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("L"))
        assert np.percentile(removed, 10) < 8
        assert np.percentile(removed, 95) > 30


def test_the_reference_page_and_its_example(page, service, ring_path, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(service.get_http_url("/docs"))
    clean_card = page.locator(".card", has=page.get_by_role("heading", name="POST /v1/clean"))
    expect(clean_card).to_contain_text("X-Undome-Changed")
    text = page.locator("main").inner_text()
    assert "auto, always, off" in text.partition("Changes settings at once")[2]
    assert "GlareEpisode" in text
    assert not any(artifact in text for artifact in ("`", "undefined", "HOST"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    ring_path.rename(tmp_path / "door.jpg")
    command = clean_card.locator("pre").first.inner_text().split()[1:]
    subprocess.run([find_program("curl"), "--noproxy", "*", "--fail", *command], cwd=tmp_path, check=True, timeout=60)
    assert Image.open(tmp_path / "door-clean.jpg").size == (640, 360)
