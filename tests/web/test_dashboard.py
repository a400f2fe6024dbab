"""The dashboard in Chromium."""

import re
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright
from site_under_test import MARKUP, SERVERS, free_port, until

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )


@pytest.fixture
def blank(browser):
    """Any exception, breach of the content policy or request to elsewhere fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console",
        lambda note: note.type == "error"
        and "Failed to load" not in note.text
        and faults.append(note.text),
    )
    page.on(
        "request",
        lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url),
    )
    yield page
    page.context.close()
    assert faults == []


@pytest.fixture
def page(site, blank):
    blank.goto(site.link())
    expect(blank.get_by_role("heading", name="Overview")).to_be_visible()
    return blank


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def visit(page, label):
    page.get_by_role("link", name=label, exact=True).first.click()


def test_signing_in_with_a_link_or_a_token_and_out_again(site, blank):
    page, link = blank, site.link()
    page.goto(site.url)
    expect(page.get_by_text("sudo cronctl web")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("link", name="hello").first).to_be_visible()
    assert "sign-in" not in page.url
    page.reload()
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("has been used")).to_be_visible()

    page.get_by_label("Or use a token").fill(site.token("viewer", "jobs:read"))
    press(page, "Sign in")
    visit(page, "hello")
    expect(page.get_by_text("jobs.toml:2").first).to_be_visible()
    expect(page.get_by_role("button", name="Run now")).to_have_count(0)
    site.ctl("token", "revoke", "viewer")
    visit(page, "Overview")
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_a_triggered_run_shows_its_output_as_it_comes_across_a_restart(site, page):
    visit(page, "gated")
    press(page, "Run now")
    expect(page.locator("pre.output")).to_have_text("first")
    site.daemon.kill()
    expect(page.get_by_text("Out of date")).to_be_visible()
    site.start_daemon()
    site.write("out/go")
    expect(page.locator("pre.output")).to_have_text("first\nsecond")
    expect(page.locator(".heading .pill")).to_have_text("healthy")
    expect(page.get_by_text("Out of date")).to_be_hidden()
    assert site.json("history", "gated")[0]["by"].endswith("(web)")


def test_pausing_by_keyboard_alone(site, page):
    page.keyboard.press("/")
    page.keyboard.type("greets")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Pause", exact=True)).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    assert site.json("list", "hello")[0]["paused"]
    page.keyboard.press("Enter")
    until(lambda: not site.json("list", "hello")[0]["paused"])


def test_trouble_appears_by_itself_and_a_dead_letter_is_replayed(site, page):
    expect(page.get_by_text("All is well")).to_be_visible()
    site.run("trigger", "-w", "flaky")
    expect(page.locator(".troubles")).to_contain_text("flaky")
    visit(page, "Dead letters")
    site.write("out/mended")
    press(page, "Replay")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    until(lambda: site.json("history", "flaky")[0]["outcome"] == "success")


def test_a_job_is_made_edited_and_deleted(site, page):
    visit(page, "New job")
    page.get_by_label("Name").fill("tidy")
    page.get_by_label("Command").fill("echo one")
    page.get_by_label("Schedule").fill("61 * * * *")
    expect(page.locator("[aria-live] .fault")).to_contain_text("minute")
    press(page, "Save")
    expect(page.locator("form .fault")).to_contain_text("minute")
    page.get_by_label("Schedule").fill("30 2 29 2 *")
    expect(page.locator(".times li").first).to_contain_text("02:30:00")
    page.get_by_label("Other keys").fill('{"retry": {"attempts": 2}}')
    press(page, "Save")

    visit(page, "Edit")
    expect(page.get_by_label("Other keys")).to_have_value(re.compile('"attempts": 2'))
    page.get_by_label("Command").fill('["echo", "two"]')
    press(page, "Save")
    press(page, "Run now")
    expect(page.locator("pre.output")).to_have_text("two")

    visit(page, "Edit")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert "tidy" not in site.ctl("list")
    page.goto(f"{site.url}#/edit/hello")
    expect(page.locator(".empty")).to_contain_text("jobs.d/jobs.toml:2")


def test_every_page_keeps_text_as_text_and_fits_a_phone(site, page):
    site.run("trigger", "-w", "hello", "flaky")
    site.ctl("pause", "hello", "--reason", MARKUP)
    page.set_viewport_size({"width": 360, "height": 740})
    for path, selector, text in [
        ("job/hello", "pre.output", MARKUP),
        ("", "tbody", MARKUP),
        ("job/report", ".node.current", "report"),
        ("timeline", ".lanes", "failure at"),
        ("letters", "tbody", "flaky"),
        ("edit", "form", "Name"),
        ("job/%3Cimg%20src=x%3E", ".empty", "<img src=x>"),
    ]:
        page.goto(f"{site.url}#/{path}")
        expect(page.locator(selector)).to_contain_text(text)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, path


@pytest.mark.parametrize("upstream_path", ["", "/"])
def test_below_a_path_of_nginx(site, blank, upstream_path):
    port = free_port()
    site.settings(f'[web]\nurl = "http://127.0.0.1:{port}/cron"')
    site.ctl("reload")
    site.start_web()
    folders = "".join(
        f"{kind}_temp_path tmp;" for kind in "client_body proxy fastcgi uwsgi scgi".split()
    )
    server = f"listen 127.0.0.1:{port}; location /cron/ {{ proxy_pass http://{site.address}{upstream_path}; }}"
    site.write(
        "nginx.conf",
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} server {{ {server} }} }}",
    )
    site.spawn(SERVERS / "usr/sbin/nginx", "-p", site.root, "-c", "nginx.conf", "-e", "stderr")

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_up)
    blank.goto(site.ctl("web"))
    visit(blank, "gated")
    press(blank, "Run now")
    expect(blank.locator("pre.output")).to_have_text("first")


def test_a_fleets_hosts_are_listed_and_each_run_names_its_own(site, page):
    site.join_fleet("web-3")
    job = "[job.shared]\nschedule = '@manual'\ncommand = 'echo done'\nfleet = 'one'"
    site.write("etc/cronward/jobs.d/shared.toml", job)
    site.ctl("reload")
    site.ctl("trigger", "--wait", "shared")
    assert [host["name"] for host in site.ask("GET /v1/fleet")["hosts"]] == ["web-3"]

    expect(page.get_by_role("row", name="web-3")).to_contain_text("up")
    visit(page, "shared")
    expect(page.get_by_role("row", name="success")).to_contain_text("on web-3")
    expect(page.get_by_text("on one host of the fleet")).to_be_visible()
