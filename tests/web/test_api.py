"""The HTTP API, as a script uses it."""

import base64
import json

from site_under_test import MARKUP, USER, until


def events(response):
    for line in response:
        if line.startswith(b"event: "):
            yield line[7:].strip().decode(), json.loads(response.readline()[6:])


def test_every_operation_needs_a_token_and_the_scopes_that_it_names(site):
    weak = site.token("weak", "metrics:read")
    for path, methods in site.ask("GET /v1/openapi.json", token="")["paths"].items():
        for method, operation in methods.items():
            line = f"{method.upper()} {path.format(name='hello', id=1)}"
            if path in ("/health", "/ready"):
                assert site.ask(line, token="") == "up\n"
                continue
            line += "?schedule=@daily" if path == "/v1/next" else ""
            body = {
                "createJob": {"name": "x", "settings": {}},
                "storeCalendar": {"settings": {}},
            }.get(operation["operationId"])
            assert "Bearer" in site.ask(line, body, 401, token="")["error"]
            assert "unknown" in site.ask(line, body, 401, token="cw_guess")["error"]
            if scopes := set(operation["security"][0]["token"]) - {"metrics:read"}:
                assert site.ask(line, body, 403, token=weak)["error"].split()[-1] in scopes


def test_a_trigger_says_what_became_of_it(site):
    key = {"Idempotency-Key": "deploy 7"}
    run = site.ask("POST /v1/jobs/gated/trigger", expect=202, headers=key)["run"]
    assert run["by"] == "token admin"
    assert (
        site.ask("POST /v1/jobs/gated/trigger", expect=202, headers=key)["run"]["id"] == run["id"]
    )
    assert site.ask("POST /v1/jobs/gated/trigger", expect=202)["run"]["outcome"] == "queued"
    site.ask("POST /v1/jobs/gated/trigger", expect=429)
    site.ask("POST /v1/jobs/nothing/trigger", expect=404)
    assert site.ask(f"GET /v1/runs/{run['id']}/wait?seconds=1")["outcome"] == "running"
    site.ask(f"POST /v1/runs/{run['id']}/cancel")
    assert site.ask(f"GET /v1/runs/{run['id']}/wait")["outcome"] == "cancelled"

    site.ask("POST /v1/jobs/hello/pause", {"reason": "deploy"})
    assert "paused" in site.ask("POST /v1/jobs/hello/trigger", expect=409)["error"]
    assert "deploy" in site.ask("GET /v1/jobs/hello/why")["answers"][0]["answer"]
    site.ask("POST /v1/jobs/hello/resume")
    site.ask("POST /v1/jobs/hello/trigger", expect=202)
    assert site.ask("GET /v1/changes?jobs=hello")["changes"][0]["by"] == "token admin"


def test_jobs_and_calendars_are_stored_changed_and_deleted(site):
    job = {"name": "mine", "settings": {"schedule": "@manual", "command": "echo one"}}
    name = site.ask("POST /v1/jobs", job, 201)["job"]["name"]
    assert name == f"user/{USER}/mine"
    site.ask("POST /v1/jobs", job, 409)
    path = "/v1/jobs/" + name.replace("/", "%2F")
    assert (
        "minute"
        in site.ask(
            f"PUT {path}", {"settings": {"schedule": "61 * * * *", "command": "true"}}, 422
        )["error"]
    )
    assert site.ctl("trigger", "-w", name) == "one"
    site.ask(f"PUT {path}", {"settings": {**job["settings"], "command": "echo two"}})
    assert site.ctl("trigger", "-w", name) == "two"
    site.ask(f"DELETE {path}")
    site.ask(f"GET {path}", expect=404)

    site.ask("PUT /v1/calendars/open", {"settings": {"weekdays": ["tue"]}})
    site.write(
        "etc/cronward/jobs.d/shop.toml",
        '[job.shop]\nschedule = "0 9 * * *"\ncommand = "true"\ncalendar = "open"',
    )
    site.ask("POST /v1/reload", token=site.token("deploy", "jobs:operate"))
    runs = site.ask(
        "GET /v1/forecast?jobs=shop&from=2040-01-01T00:00:00Z&until=2040-01-08T00:00:00Z"
    )["runs"]
    assert [run["due"][:13] for run in runs if run["started"]] == ["2040-01-03T09"]
    site.ask("DELETE /v1/calendars/open", expect=409)
    site.ask("PUT /v1/calendars/leak", {"settings": {"exclude_ics": ["/etc/shadow"]}}, 422)
    (site.root / "etc/cronward/jobs.d/shop.toml").unlink()
    site.ctl("reload")
    site.ask("DELETE /v1/calendars/open")
    assert site.ask("GET /v1/calendars")["calendars"] == []


def test_pages_of_jobs_runs_and_output_add_up_to_the_whole(site):
    site.ctl("add", "wide", "--schedule", "@manual", "--", "printf", "añ€😀" * 5)
    site.ctl("add", "raw", "--schedule", "@manual", "--", "printf", r"a\377b")
    for job in ["wide"] * 5 + ["raw"]:
        site.ctl("wait", str(site.ask(f"POST /v1/jobs/{job}/trigger", expect=202)["run"]["id"]))

    text, page = "", {"next_offset": 0, "more": True}
    while page["more"]:
        page = site.ask(f"GET /v1/jobs/wide/logs?limit=7&offset={page['next_offset']}")
        text += page["text"]
    assert text == "añ€😀" * 5
    assert base64.b64decode(site.ask("GET /v1/jobs/raw/logs")["base64"]) == b"a\xffb"

    first = site.ask("GET /v1/runs?limit=4")["runs"]
    assert (
        first + site.ask(f"GET /v1/runs?before={first[-1]['id']}")["runs"]
        == site.ask("GET /v1/runs")["runs"]
    )
    first = site.ask("GET /v1/jobs?limit=4")
    rest = site.ask(f"GET /v1/jobs?after={first['jobs'][-1]['name']}")
    assert (len(first["jobs"]), first["more"], len(rest["jobs"]), rest["more"]) == (
        4,
        True,
        2,
        False,
    )


def test_health_follows_the_breaker_and_dead_letters_can_be_dismissed(site):
    assert site.ask("GET /v1/jobs/flaky/health")["healthy"]
    for _ in range(2):
        site.run("trigger", "-w", "flaky")
    assert "breaker" in site.ask("GET /v1/jobs/flaky/health", expect=503)["reason"]
    site.ask("POST /v1/jobs/flaky/reset")
    assert site.ask("GET /v1/jobs/flaky/health")["healthy"]

    for letter in site.ask("GET /v1/dead-letters")["letters"]:
        site.ask(f"DELETE /v1/dead-letters/{letter['run']['id']}")
    assert site.json("status")["dead_letters"] == 0


def test_events_and_output_arrive_while_a_run_goes_and_end_with_the_token(site):
    news = events(site.open("GET /v1/events?jobs=gated"))
    assert next(news)[0] == "ready"
    run = site.ask("POST /v1/jobs/gated/trigger", expect=202)["run"]["id"]
    output = events(site.open(f"GET /v1/runs/{run}/output"))
    assert next(data["text"] for name, data in output if name == "output") == "first\n"
    site.write("out/go")
    assert [(name, data.get("text")) for name, data in output] == [
        ("output", "second\n"),
        ("end", None),
    ]
    assert any(name == "run" and data["outcome"] == "success" for name, data in news)

    site.ctl("token", "revoke", "admin")
    assert list(news)[-1][0] == "error"
    site.ask("GET /v1/jobs", expect=401)


def test_a_missing_daemon_gives_503_until_it_is_back(site):
    site.ctl("trigger", "-w", "hello")
    site.ask("GET /v1/jobs")
    site.daemon.kill()
    site.daemon.wait()
    site.ask("GET /v1/jobs", expect=503)
    site.ask("GET /v1/events", expect=503)
    for _ in range(11):
        site.ask("POST /session", {"token": site.admin}, 503)
    assert (site.ask("GET /ready", expect=503), site.ask("GET /health")) == ("down\n", "up\n")
    site.start_daemon()
    assert site.ask("GET /v1/jobs/hello/logs")["text"] == f"hello {MARKUP}\n"
    until(lambda: site.ask("GET /ready") == "up\n")


def test_keys_in_any_script_differ_and_a_number_in_a_jobs_place_is_no_run(site):
    site.ctl("add", "free", "--schedule", "@manual", "--set", "overlap=allow", "--", "true")
    keys = ["сборка-1", "сборка-2", "", "", "сборка-1"]
    ids = [
        site.ask(
            "POST /v1/jobs/free/trigger", expect=202, headers={"Idempotency-Key": key.encode()}
        )["run"]["id"]
        for key in keys
    ]
    assert len(set(ids)) == 4 and ids[0] == ids[-1]
    site.ask(f"POST /v1/jobs/{ids[0]}/cancel", expect=404)


def test_each_page_of_a_forecast_moves_on(site):
    site.write(
        "etc/cronward/jobs.d/three.toml",
        "".join(f'[job.h{n}]\nschedule = "@hourly"\ncommand = "true"\n' for n in range(3)),
    )
    site.ctl("reload")
    for limit, expected in [
        (2, (2, 1, "2040-01-01T00:00:00.000001Z")),
        (7, (6, 0, "2040-01-01T02:00:00Z")),
    ]:
        page = site.ask(f"GET /v1/forecast?from=2040-01-01T00:00:00Z&limit={limit}")
        assert (len(page["runs"]), page["omitted"], page["until"]) == expected
