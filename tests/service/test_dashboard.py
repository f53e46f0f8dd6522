"""The cameras on the dashboard, in a real browser."""

import io
import re
import time

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from undome.history.database import Database
from undome.history.episodes import Episode, Kind
from undome_cli.bench.service_process import wait_until

DAY_S = 86400
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
REMOVING_TEXT = "live, removing a reflection"


def capture_grayscale(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L"))


def locate_card(page, name="lobby"):
    return page.locator(f"#camera-{name}")


def wait_for_areas(service, count):
    wait_until(lambda: len(service.get_cameras()["lobby"]["untouched"]) == count, "the areas")
    return service.get_cameras()["lobby"]["untouched"]


def create_coordinate_mapper(page):
    """Returns a function that maps fractions of the frame to page coordinates."""
    overlay = locate_card(page).locator(".areas")
    overlay.scroll_into_view_if_needed()
    bounds = overlay.bounding_box()
    return lambda x, y: (bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"])


def tab_to_element(page, locator):
    for _ in range(60):
        if locator.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("60 presses of Tab did not focus the element")


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.fixture(scope="module")
def service(launch_for_module, dome):
    return launch_for_module({"lobby": {"url": dome.url}, "away": {"url": dome.with_path("nothing").url}}, wait=False)


@pytest.fixture
def open_dashboard(browser, service):
    """On teardown, resets the camera's settings and asserts that no script failed or requested another origin."""
    errors = []
    requested_urls = []
    contexts = []

    def open_page(**device):
        contexts.append(browser.new_context(permissions=["clipboard-read"], **device))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(service.get_http_url("/"))
        expect(locate_card(page).locator(".state")).to_have_text(REMOVING_TEXT)
        page.requested_urls = requested_urls
        return page

    yield open_page
    for context in contexts:
        context.close()
    reset = dict.fromkeys(("mode", "strength", "veils", "untouched"))
    httpx.patch(service.get_http_url("/v1/cameras/lobby"), json=reset, trust_env=False)
    assert not errors
    assert all(url.startswith(service.get_http_url("/")) for url in requested_urls)


def test_the_preview_and_the_stream_urls(open_dashboard, service):
    page = open_dashboard()
    view = locate_card(page).locator(".view")
    expect(view.locator("canvas")).to_have_attribute("height", "352")
    levels = []
    for position in ("100", "0"):
        view.get_by_role("slider").fill(position)
        levels.append(capture_grayscale(view.locator("canvas")).mean())
    view.get_by_label("Show what was removed").check()
    expect(view.get_by_text("What was removed, 4 times as bright")).to_be_visible()
    removed = capture_grayscale(view.locator("canvas"))
    assert levels[0] > levels[1] + 0.5
    assert np.percentile(removed, 10) < 12
    assert np.percentile(removed, 95) > 60

    locate_card(page).get_by_label("Copy the cleaned address").click()
    assert page.evaluate("navigator.clipboard.readText()") == service.get_stream_url("lobby")
    expect(locate_card(page).locator(".urls")).to_contain_text(
        re.compile("for the recorder.*no login.*only on this box")
    )

    page.set_viewport_size({"width": 390, "height": 200})
    page.locator("#drop").scroll_into_view_if_needed()
    page.wait_for_timeout(700)
    preview_count = sum("snapshot" in url for url in page.requested_urls)
    page.wait_for_timeout(700)
    assert sum("snapshot" in url for url in page.requested_urls) == preview_count


def test_a_snapshot_timeout_leaves_no_stale_image(open_dashboard):
    page = open_dashboard()
    pending_routes = []
    placeholder = locate_card(page).locator(".view .excuse")
    expect(placeholder).to_be_hidden()
    page.route("**/snapshot?*", lambda route: pending_routes.append(route), times=1)
    expect(placeholder).to_have_text("No current picture. Trying again…")
    expect(placeholder).to_be_hidden()
    assert len(pending_routes) == 1


def test_changing_settings_by_mouse_updates_the_status(open_dashboard, service):
    page = open_dashboard()
    lobby = locate_card(page)
    lobby.get_by_role("button", name="Draw on the picture").click()
    to_page = create_coordinate_mapper(page)
    for start, end in (((0.6, 0.6), (0.01, 0.01)), ((0.6, 0.6), (0.99, 0.99))):  # the second drags its corner
        page.mouse.move(*to_page(*start))
        page.mouse.down()
        page.mouse.move(*to_page(*end), steps=3)
        page.mouse.up()
    expect(lobby.locator(".state")).to_have_text("live, a reflection only in untouched areas")
    assert np.allclose(wait_for_areas(service, 1), [[0.01, 0.01, 0.99, 0.99]], atol=0.005)
    expect(lobby.locator(".figures")).to_contain_text("of white, left alone")
    lobby.get_by_label("Show what was removed").first.check()
    expect(lobby.locator(".view .excuse")).to_have_text("Nothing was removed from this picture")
    lobby.get_by_label("Remove area 1").click()
    expect(lobby.locator(".state")).to_have_text(REMOVING_TEXT)

    lobby.get_by_role("slider", name="Strength").fill("0")
    expect(lobby.locator(".state")).to_have_text("live, filter off at strength 0")
    expect(lobby.locator(".figures")).not_to_contain_text("of white")
    lobby.get_by_label("Mode").first.select_option("off")
    expect(lobby.locator(".state")).to_have_text("live, filter off")
    page.reload()
    expect(lobby.get_by_text("Changed here. The config has: 100%.")).to_be_visible()
    for setting in ("mode", "strength"):
        lobby.get_by_label(f"Reset {setting}").click()
    expect(lobby.locator(".state")).to_have_text(REMOVING_TEXT)
    expect(lobby.get_by_role("slider", name="Strength")).to_have_value("100")

    page.on("dialog", lambda dialog: dialog.accept())
    lobby.get_by_role("button", name="Forget this view's references").click()
    expect(lobby.locator(".outcome")).to_contain_text("Forgotten")


def test_drawing_a_polygon_by_touch_on_a_phone(open_dashboard, service):
    page = open_dashboard(**PHONE)
    triangle = [(0.2, 0.2), (0.8, 0.25), (0.5, 0.8)]
    locate_card(page).get_by_role("button", name="Draw on the picture").tap()
    to_page = create_coordinate_mapper(page)
    for corner in (*triangle, (0.22, 0.22)):
        page.touchscreen.tap(*to_page(*corner))
    assert np.allclose(wait_for_areas(service, 1), [triangle], atol=0.01)
    touch = page.context.new_cdp_session(page)
    for kind, points in (("Start", [(0.85, 0.6)]), ("Move", [(0.9, 0.7)]), ("Move", [(0.95, 0.95)]), ("End", [])):
        touch_points = [dict(zip("xy", to_page(*point), strict=True)) for point in points]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touch_points})
    assert np.allclose(wait_for_areas(service, 2)[1], [0.85, 0.6, 0.95, 0.95], atol=0.01)
    address = locate_card(page).get_by_text(service.get_stream_url("lobby/raw"))
    assert fits_viewport(page)
    assert address.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_everything_by_keyboard(open_dashboard, service):
    page = open_dashboard()
    lobby = locate_card(page)

    def press_keys(locator, *keys):
        tab_to_element(page, locator)
        for key in keys:
            page.keyboard.press(key)

    press_keys(locate_card(page, "away").get_by_label("Details of away"), "Enter")
    expect(locate_card(page, "away").locator(".figures")).to_have_text(re.compile("^VideononeStorage"))
    press_keys(lobby.get_by_label("Mode").first, "ArrowDown")
    press_keys(lobby.get_by_role("slider", name="Strength"), "ArrowLeft", "ArrowLeft")
    press_keys(lobby.get_by_label("Remove veils"), "Space")
    corners = "Space", "Shift+ArrowRight", "Space", "Space", "Backspace", "ArrowDown", "Space", "Enter"
    press_keys(lobby.get_by_role("button", name="Draw on the picture"), "Enter", *corners)
    assert wait_for_areas(service, 1) == [[[0.5, 0.5], [0.6, 0.5], [0.6, 0.51]]]
    assert [service.get_cameras()["lobby"][name] for name in ("mode", "strength", "veils")] == ["always", 0.98, False]
    press_keys(lobby.get_by_role("button", name="Done"), "Enter")
    press_keys(lobby.get_by_label("Reset untouched"), "Enter")
    wait_for_areas(service, 0)
    expect(lobby.get_by_role("button", name="Draw on the picture")).to_be_focused()
    press_keys(lobby.get_by_label("Earlier episode"), "Enter")
    expect(lobby.locator(".episode canvas")).to_have_attribute("height", "352")


def test_the_timeline(open_dashboard, service):
    database = Database(service.config.parent / "state/undome/history", 10**8)
    Image.fromarray(np.repeat(np.uint8([200, 50]), 32 * 96).reshape(64, 96)).save(still := io.BytesIO(), "JPEG")
    for age_days, kind, jpeg in ((3, Kind.VEIL, still.getvalue()), (20, Kind.BOTH, None)):
        start_s = time.time() - age_days * DAY_S
        database.save_episode("away", Episode(start_s, start_s + 600, kind, 0.016), jpeg)
    page = open_dashboard(timezone_id="Asia/Kolkata")
    page.locator("#summary").get_by_role("link", name="away").click()
    history = locate_card(page, "away").locator(".history")
    for period, total in (("Day", "No glare was removed"), ("Week", "1 episode, 10 min"), ("Month", "2 episodes, 20")):
        history.get_by_label("Period").select_option(label=period)
        expect(history.locator(".total")).to_contain_text(total)
    history.locator(".mark.veil").first.click()
    expect(history.locator(".episode")).to_contain_text(re.compile("Veil from .* for 10 min. Up to 1.60% of white"))
    expect(history.locator("canvas")).to_have_attribute("height", "32")
    before, after = (
        np.median(half) for half in np.array_split(capture_grayscale(history.locator("canvas")), 2, axis=1)
    )
    assert before > 190
    assert after < 60
    history.get_by_label("Earlier episode").click()
    expect(history.locator(".excuse")).to_have_text("No still was kept of this episode")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_a_large_site_lists_cameras_with_problems_first(open_dashboard, service, device):
    page = open_dashboard(**device)
    statuses = service.get_cameras()
    site = [statuses["away" if index in (9, 30) else "lobby"] | {"name": f"cam-{index}"} for index in range(32)]
    site[20]["needs_cleaning"] = True
    page.route("**/v1/cameras", lambda route: route.fulfill(json=site))
    page.route("**/snapshot?*", lambda route: route.continue_(url=re.sub(r"cam-\d+", "lobby", route.request.url)))
    expect(page.locator("#summary")).to_contain_text("32 cameras, 30 liveIn trouble (2)cam-9cam-30Needs cleaning (1)")
    assert page.locator(".camera h2").all_text_contents()[:4] == ["cam-9", "cam-30", "cam-20", "cam-0"]
    expect(locate_card(page, "cam-9")).to_contain_text("no stream at that path")
    expect(locate_card(page, "cam-20")).to_contain_text("This dome needs cleaning")
    assert locate_card(page, "cam-9").bounding_box()["height"] < 150
    assert fits_viewport(page)
    locate_card(page, "cam-31").scroll_into_view_if_needed()
    expect(locate_card(page, "cam-31").locator(".view canvas")).to_have_attribute("height", "192")

    valid_config = service.config.read_text()
    service.config.write_text("cameras: {lobby: {}}")
    expect(page.locator("#problem")).to_contain_text("cameras.lobby.url: is missing")
    expect(page.locator("#problem")).to_be_in_viewport()
    service.config.write_text(valid_config)
    expect(page.locator("#problem")).to_be_hidden()
