"""What cronward-web refuses, and how it is reached."""

import json
import socket
import ssl
import subprocess
import urllib.request

import pytest
from site_under_test import IS_ROOT


def test_other_names_and_other_sites_are_refused(site):
    site.ask("GET /v1/jobs", headers={"Host": "localhost:1"})
    site.ask("GET /v1/jobs", expect=403, headers={"Host": "rebound.example"})
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        site.ask("POST /v1/jobs/hello/trigger", expect=403, headers={"Origin": origin})
    assert site.json("history") == []
    for line in ("GET /", "GET /v1/jobs", "GET /nothing"):
        assert "default-src 'none'" in site.open(line).getheader("Content-Security-Policy")


def test_a_session_needs_both_halves_and_a_link_works_once(site):
    code = {"code": site.link().split("/")[-1]}
    site.ask("GET /v1/jobs", expect=401, token=code["code"])
    response = site.open("POST /session", code, token="")
    cookie, *flags = response.getheader("Set-Cookie").split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(flags)
    both = {"Cookie": cookie, "X-Cronward-Proof": json.load(response)["proof"]}
    for name, half in both.items():
        site.ask("POST /v1/jobs/hello/trigger", expect=401, token="", headers={name: half})
    site.ask("GET /v1/jobs", token="", headers=both)
    assert cookie.startswith(f"cronward{site.address.split(':')[1]}=")
    site.ask("POST /session", code, 401, token="")
    site.ask("DELETE /session", token="", headers=both)
    site.ask("GET /v1/jobs", expect=401, token="", headers=both)


def test_bodies_sign_in_attempts_and_connections_are_capped(site):
    site.ask("POST /v1/jobs/hello/pause", {"reason": "x" * 110_000}, 413)
    assert "JSON" in site.ask("POST /v1/jobs/hello/pause", "{", 400)["error"]
    assert "`reson`" in site.ask("POST /v1/jobs/hello/pause", {"reson": ""}, 400)["error"]
    site.ask("POST /v1/jobs/hello/pause", '\ufeff{\r\n"reason": "é"}'.encode())
    for expected in [401] * 10 + [429]:
        site.ask("POST /session", {"code": "guess"}, expected, token="")

    host, port = site.address.split(":")
    idle = [
        site.enter_context(socket.create_connection((host, port), 30, ("127.0.0.2", 0)))
        for _ in range(257)
    ]
    with pytest.raises(ConnectionError):
        idle[-1].sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        raise ConnectionError if idle[-1].recv(100) == b"" else AssertionError("it was served")
    site.ask("GET /v1/jobs")


@pytest.mark.skipif(not IS_ROOT, reason="it needs root")
def test_it_does_not_run_as_root(site):
    done = subprocess.run(
        [site.root / "cronward-web"], env=site.env, capture_output=True, timeout=30
    )
    assert done.returncode == 1 and b"root never listens" in done.stderr


def test_the_network_gets_tls_or_nothing(site):
    assert "in the clear" in site.web_with("--listen", "0.0.0.0:0")[1]
    pem = site.root / "web.pem"
    site.settings(f'[web]\ncertificate = "{pem}"\nkey = "{pem}"')
    assert f"cannot read {pem}" in site.web_with("--listen", "127.0.0.1:0")[1]

    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(request.split(), capture_output=True, check=True).stdout)
    address = site.web_with("--listen", "127.0.0.1:0")[1].split()[-1]
    trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=pem))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
    response = browser.open(
        f"https://{address}/session", json.dumps({"token": site.admin}).encode()
    )
    assert response.getheader("Set-Cookie").endswith("; Secure")
