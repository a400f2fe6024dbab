//! Alerts, to a real HTTP server, mailer and command.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::unistd::Uid;
use serde_json::Value;

use crate::harness::*;

/// Output that would be markup, a header or a command anywhere but in data.
const HOSTILE: &str = r#"printf 'Bcc: x@y\n.\n"}$(touch $OUT/x)\033[2J\377\n'; [ -e $OUT/ok ]"#;

#[derive(Clone)]
struct Request {
    path: String,
    headers: HashMap<String, String>,
    body: String,
}

struct Server {
    url: String,
    status: Arc<AtomicU16>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            status: Arc::new(status.into()),
            requests: Arc::default(),
        };
        let (status, requests) = (Arc::clone(&server.status), Arc::clone(&server.requests));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let lines: Vec<String> = stream
                    .by_ref()
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let headers: HashMap<String, String> = lines
                    .iter()
                    .filter_map(|line| line.split_once(": "))
                    .map(|(name, value)| (name.to_lowercase(), value.into()))
                    .collect();
                let mut body = vec![0; headers["content-length"].parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                let status = status.load(SeqCst);
                requests.lock().unwrap().push(Request {
                    path: lines[0].split(' ').nth(1).unwrap().into(),
                    headers,
                    body: text(&body),
                });
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                );
            }
        });
        server
    }

    /// Once there are at least `count`.
    fn requests(&self, count: usize) -> Vec<Request> {
        until_some("the requests have come", || {
            Some(self.requests.lock().unwrap().clone()).filter(|requests| requests.len() >= count)
        })
    }
}

/// Once there are `count`. Each starts with sendmail's arguments and uid.
fn mails(host: &Host, count: usize) -> Vec<String> {
    until_some("the mail has come", || {
        let names = std::fs::read_dir(host.path("out"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().display().to_string());
        Some(Vec::from_iter(
            names
                .filter(|name| name.starts_with("mail"))
                .map(|name| host.read(&format!("out/{name}"))),
        ))
        .filter(|mails| mails.len() == count)
    })
}

#[test]
fn a_webhook_is_signed_retried_through_a_crash_and_followed_by_the_recovery() {
    let server = Server::start(503);
    let job = manual(
        "a",
        HOSTILE,
        "alerts = ['hook']\nmetadata = { team = 'db' }",
    );
    let mut host = Host::started(&format!(
        "{job}[alert.hook]\nwebhook = '{}/SECRET'\nsecret = 'key'\n",
        server.url
    ));
    host.fails(&["trigger", "-w", "a"]);
    until("the failure to deliver is recorded", || {
        host.ok(&["changes"])
            .contains("not delivered yet: the server answered 503")
    });
    assert!(
        host.ok(&["status"])
            .contains("alert hook is not getting through")
    );
    host.write("out/ok", "");
    host.ok(&["trigger", "-w", "a"]);
    host.ok(&["reload"]);
    host.crash();
    server.status.store(204, SeqCst);
    until("both are delivered", || {
        host.ok(&["changes"])
            .contains("recovery of run 2 delivered")
    });

    let mut requests = server.requests(3);
    assert_eq!(
        requests.pop().unwrap().headers["x-cronward-event"],
        "recovery"
    );
    assert!(
        requests
            .iter()
            .all(|request| request.body == requests[0].body)
    );
    let (Request { headers, body, .. }, json) = (
        &requests[0],
        serde_json::from_str::<Value>(&requests[0].body).unwrap(),
    );
    assert_eq!(
        [&json["event"], &json["job"], &json["metadata"]["team"]],
        ["failure", "a", "db"]
    );
    assert_eq!(
        json["output"],
        "Bcc: x@y\n.\n\"}$(touch $OUT/x)\u{1b}[2J\u{fffd}\n"
    );
    let tag = ring::hmac::sign(
        &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key"),
        body.as_bytes(),
    );
    assert_eq!(
        headers["x-cronward-signature"],
        format!(
            "sha256={}",
            tag.as_ref()
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<Vec<_>>()
                .concat()
        )
    );
    assert!(!(host.read("log") + &host.ok(&["changes"])).contains("SECRET"));
    assert_eq!(host.json(&["status"])["degraded"], serde_json::json!([]));
}

#[test]
fn a_crontab_line_pings_its_monitor_in_order() {
    let (server, mut host) = (Server::start(200), Host::new());
    let user = cronward::sys::accounts::user_name(Uid::effective().as_raw());
    host.write(
        "etc/cron.d/t",
        &format!(
            "MAILTO=\"\"\n0 0 1 1 * {user} seq 5000; test -e {:?}\n",
            host.path("out/ok")
        ),
    );
    host.write(
        JOBS,
        &format!(
            "[override.'cron.d/t:*']\nalerts = ['beat']\n[alert.beat]\nping = '{}/key'\n",
            server.url
        ),
    );
    host.start();
    host.fails(&["trigger", "-w", "cron.d/t:*"]);
    host.write("out/ok", "");
    host.ok(&["trigger", "-w", "cron.d/t:*"]);

    let requests = server.requests(4);
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| request.path.as_str())),
        ["/key/start", "/key/fail", "/key/start", "/key"]
    );
    assert!(requests[1].body.ends_with("4999\n5000\n") && requests[1].body.len() < 4300);
    assert_eq!(host.json(&["failed"]), serde_json::json!([]));
}

#[test]
fn a_command_gets_data_never_runs_as_root_and_holds_up_no_job() {
    let host = Host::started("");
    let (out, job) = (host.path("out"), manual("a", HOSTILE, "alerts = ['page']"));
    let script = format!(
        "cd {out:?}; cat >json; echo $CRONWARD_EVENT $CRONWARD_JOB $(id -u) >>told; while [ -d {out:?} ]; do sleep 0.1; done"
    );
    host.write(
        JOBS,
        &format!("{job}[alert.page]\ncommand = '''{script}'''\n"),
    );
    host.ok(&["reload"]);
    host.fails(&["trigger", "-w", "a"]);
    until("it has been told", || host.read("out/told").ends_with('\n'));

    let told = host.read("out/told");
    assert!(
        told.starts_with("failure a ") && !told.ends_with(" 0\n"),
        "{told}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(&host.read("out/json")).unwrap()["run"]["exit_code"],
        1
    );
    host.write("out/ok", "");
    host.ok(&["trigger", "-w", "a"]);
    assert!(!host.path("out/x").exists());
}

#[test]
fn with_nothing_configured_the_first_failure_and_the_recovery_are_mailed() {
    let host = Host::started(&manual("a", HOSTILE, ""));
    (0..3).for_each(|_| drop(host.fails(&["trigger", "-w", "a"])));
    let mail = mails(&host, 1).remove(0);
    let (head, body) = mail.split_once("\n\n").unwrap();
    assert!(
        head.starts_with("-i -- root\n")
            && head.lines().nth(1) != Some("0")
            && head.contains("a failed: exit code 1"),
        "{head}"
    );
    assert!(
        !head.contains("Bcc") && body.contains("Bcc: x@y\n.\n") && !body.contains('\u{1b}'),
        "{body}"
    );

    host.write("out/ok", "");
    host.ok(&["trigger", "-w", "a"]);
    assert!(
        mails(&host, 2)
            .iter()
            .any(|mail| mail.contains("a has recovered"))
    );
}

#[test]
fn lateness_and_a_broken_file_are_told() {
    let alert = "[alert.ops]\nmail = 'a@example.org, b@example.org'\non = ['late', 'config']\n";
    let host = Host::started(&(manual("a", "true", "late_after = '1s'\nalerts = ['ops']") + alert));
    let mail = mails(&host, 1).remove(0);
    assert!(
        mail.starts_with("-i -- a@example.org b@example.org\n")
            && mail.contains("a has not succeeded for 1s")
    );
    assert_eq!(host.fails(&["status", "--check"]).0, 1);

    host.write("etc/cronward/jobs.d/bad.toml", "[job.b]\nenv = SECRET\n");
    assert!(
        mails(&host, 2)
            .iter()
            .any(|mail| mail.contains("bad.toml:2") && !mail.contains("SECRET"))
    );
}

#[test]
fn alert_test_says_whether_it_got_through() {
    let server = Server::start(302);
    let host = Host::started(&format!(
        "[alert.hook]\nwebhook = {{ url = '{}', headers = {{ Authorization = 'Bearer x' }} }}\n",
        server.url
    ));
    assert!(
        host.fails(&["alert", "test", "hook"])
            .1
            .contains("the server answered 302")
    );
    assert!(
        host.fails(&["alert", "test", "hok"])
            .1
            .contains("there are hook")
    );
    let file = host.read(JOBS);
    for text in ["", &file] {
        host.write(JOBS, text);
        host.ok(&["reload"]);
        host.ok(&["status", "--check"]);
    }
    server.status.store(200, SeqCst);
    assert_eq!(
        host.ok(&["alert", "test", "hook"]),
        "alert hook: delivered\n"
    );
    assert_eq!(server.requests(2)[1].headers["authorization"], "Bearer x");
}
