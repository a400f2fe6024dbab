"""Other people's programs as clients: schemathesis, Prometheus and the MCP SDK."""

import asyncio
import http.client
import json
import subprocess
import sys
from pathlib import Path

import mcp
import pytest
from site_under_test import MARKUP, PROGRAMS, SERVERS, free_port, until


def test_schemathesis_finds_no_fault(site):
    site.write("out/go")
    site.run("trigger", "-w", "hello", "flaky")
    program, settings = Path(sys.executable).with_name("schemathesis"), Path(__file__).with_name(
        "schemathesis.toml"
    )
    words = [
        program,
        "--config-file",
        settings,
        "run",
        f"{site.url}v1/openapi.json",
        "-H",
        f"Authorization: Bearer {site.admin}",
    ]
    done = subprocess.run(words, cwd=site.root, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_scrapes_it(site):
    site.ctl("trigger", "-w", "hello")
    scrape = {
        "job_name": "cronward",
        "scrape_interval": "1s",
        "authorization": {"credentials": site.token("prometheus", "metrics:read")},
        "static_configs": [{"targets": [site.address]}],
    }
    site.write("prometheus.yml", json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    site.spawn(
        SERVERS / "usr/bin/prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
        cwd=site.root,
    )

    def value(query):
        connection = http.client.HTTPConnection(address)
        try:
            connection.request("GET", f"/api/v1/query?query={query}")
            return json.load(connection.getresponse())["data"]["result"][0]["value"][1]
        except (OSError, LookupError, ValueError):
            return None

    assert until(lambda: value("up"), 60) == "1"
    until(lambda: value("sum(cronward_run_duration_seconds_count)") == "2")


def converse(site, options, talk):
    async def connected():
        server = mcp.StdioServerParameters(
            command=str(PROGRAMS / "cronctl"), args=["mcp", *options], env=site.env
        )
        async with mcp.Client(server) as client:

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            await talk({tool.name for tool in (await client.list_tools()).tools}, use)

    asyncio.run(connected())


READING = set("status list show history logs why forecast check next dead_letters".split())


def test_an_assistant_reads_and_cannot_write(site):
    site.run("trigger", "-w", "hello", "flaky")

    async def talk(tools, use):
        assert tools == READING
        assert (await use("status"))["failing"] == 1
        assert [job["name"] for job in (await use("list", state="failing"))["jobs"]] == ["flaky"]
        assert (await use("show", job="hello"))["job"]["schedule"] == "0 0 29 2 *"
        assert (await use("history", jobs=["flaky"]))["runs"][0]["exit_code"] == 3
        assert (await use("logs", job="hello"))["text"] == f"hello {MARKUP}\n"
        assert (await use("why", job="flaky"))["answers"][0]["output"] == "broken"
        assert (await use("dead_letters"))["letters"][0]["run"]["job"] == "flaky"
        day = {"from": "2040-02-28T12:00:00Z"}
        assert [run["job"] for run in (await use("forecast", **day))["runs"]] == ["hello", "report"]
        assert (await use("next", schedule=["@daily"], **day))["times"][0].startswith(
            "2040-02-29T00"
        )
        assert (await use("check", text="[job.a]\nshedule = '@daily'"))["problems"][0][
            "file"
        ] == "text"
        assert "nothing" in await use("show", job="nothing")
        with pytest.raises(mcp.MCPError, match="--allow-write"):
            await use("pause", jobs=["hello"])

    converse(site, [], talk)
    assert site.json("status")["paused"] == 0


def test_an_assistant_writes_when_it_is_allowed_to(site):
    site.run("trigger", "-w", "flaky")

    async def talk(tools, use):
        assert tools - READING == {"trigger", "pause", "resume", "cancel", "replay"}
        await use("pause", jobs=["gated"])
        assert "paused" in await use("trigger", job="gated")
        await use("resume", jobs=["gated"])
        await use("cancel", run=(await use("trigger", job="gated"))["run"]["id"])
        site.write("out/mended")
        await use("replay", run=site.json("history", "flaky")[0]["id"])

    converse(site, ["--allow-write"], talk)
    site.ctl("wait", "gated", "flaky")
    assert [site.json("history", job)[0]["outcome"] for job in ("gated", "flaky")] == [
        "cancelled",
        "success",
    ]
