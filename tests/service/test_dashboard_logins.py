"""The dashboard of a host that listens beyond loopback."""

import re

import pytest
from playwright.sync_api import expect

from undome_cli.bench.service_process import stop_process

LOGIN = {"username": "nvr", "password": "first-secret"}
ADMIN_PASSWORD = "ädmin secret"
WILDCARD_LISTENERS = {"rtsp": {"host": "0.0.0.0"}, "http": {"host": "0.0.0.0"}}


@pytest.fixture(scope="module")
def service(launch_for_module, dome):
    auth = {**LOGIN, "admin_password": ADMIN_PASSWORD}
    login = tuple(LOGIN.values())
    return launch_for_module({"lobby": {"url": dome.url, "mode": "off"}}, login=login, auth=auth, **WILDCARD_LISTENERS)


@pytest.fixture
def page(browser, service):
    with browser.new_context(http_credentials=LOGIN, viewport={"width": 390, "height": 800}) as context:
        page = context.new_page()
        page.goto(f"http://box.example:{service.http_port}/")
        yield page


def test_stream_urls_show_the_host_and_the_login(page, service):
    urls = page.locator(".urls")
    expect(urls).to_contain_text(f"rtsp://box.example:{service.rtsp_port}/lobby")
    expect(urls).to_contain_text("Log in as nvr with the password in auth.password")
    assert "only on this box" not in urls.inner_text()
    assert LOGIN["password"] not in page.content()
    page.goto(service.get_http_url("/"))
    expect(urls).to_contain_text(re.compile("127.0.0.1 works only on this box.*network address in its place"))


def test_a_change_prompts_for_the_admin_password(page, service):
    veils = page.get_by_label("Remove veils")
    password = page.get_by_label("Admin password", exact=True)
    veils.click()
    password.press("Escape")
    expect(page.locator(".outcome")).to_contain_text("Nothing was changed")
    expect(veils).to_be_checked()
    veils.click()
    for entered_password in ("wrong", LOGIN["password"], ADMIN_PASSWORD):
        expect(password).to_have_value("")
        assert service.get_cameras()["lobby"]["veils"]
        password.fill(entered_password)
        password.press("Enter")
        expect(
            page.get_by_text("Saved." if entered_password == ADMIN_PASSWORD else "That is not the admin password.")
        ).to_be_visible()
    assert not service.get_cameras()["lobby"]["veils"]
    page.get_by_label("Reset veils").click()  # the password is requested only once
    expect(veils).to_be_checked()


def test_another_origin_cannot_change_settings(browser, service):
    with browser.new_context(http_credentials={"username": "admin", "password": ADMIN_PASSWORD}) as context:
        page = context.new_page()
        other_url = f"http://box.example:{service.rtsp_port}/"
        page.goto(url := f"http://box.example:{service.http_port}/")
        page.route(other_url, lambda route: route.fulfill(body="Another site"))
        page.goto(other_url)
        script = """url => fetch(url, {method: "PATCH", credentials: "include", body: '{"strength": 0.1}'})
            .then(() => "answered", () => "refused")"""
        assert page.evaluate(script, f"{url}v1/cameras/lobby") == "refused"
    assert service.get_cameras()["lobby"]["strength"] == 1


def test_a_changed_password_is_reported(page, service):
    expect(page.locator(".state")).to_have_text("live, filter off")
    stop_process(service.process)
    expect(page.locator("#problem")).to_contain_text("undome is not answering")
    expect(page.locator(".state")).to_be_hidden()
    service.save_config({"auth": {**LOGIN, "password": "second-secret"}, **WILDCARD_LISTENERS})
    service.start()
    expect(page.locator("#problem")).to_contain_text("no longer takes this page's password")
