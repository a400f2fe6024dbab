//! The main screens and messages, word for word. `UPDATE_DOCS=1 cargo test screens` rewrites tests/screens.

use crate::harness::*;

const FILE: &str = r#"[job.backup]
schedule = "0 30 2 1 1 * 2099"
command = "echo 'no space left' >&2; exit 3"
user = "0"

[job.report]
schedule = "0 0 9 1 1 * 2099"
command = "pg_dmp app"
user = "0"

[job.sync]
schedule = "0 0 9 1 1 * 2099"
command = "true"
user = "0"
"#;

/// Runs each line, and compares all that they print with a file. What differs between runs is masked.
fn screen(host: &Host, name: &str, lines: &[&str]) {
    let root = host.path("").display().to_string();
    let run = |line: &&str| {
        let arguments = shlex::split(&line.replace("ROOT/", &root)).unwrap();
        let output = host
            .command(CRONCTL)
            .args(arguments)
            .env("COLUMNS", "80")
            .output()
            .unwrap();
        format!(
            "$ cronctl {line}\n{}{}[{}]\n\n",
            text(&output.stdout),
            text(&output.stderr),
            output.status.code().unwrap()
        )
    };
    let printed = lines
        .iter()
        .map(run)
        .collect::<String>()
        .replace(&root, "ROOT/");
    let mut sed = host.command("sed");
    let masks = [
        r"s/20[2-8][0-9]-[0-9-]{5} [0-9:]{8}/TIME/g",
        r"s/[0-9.]+ (s|ms|min) ago */AGO /g",
        r"s/in [0-9]{4,} days/in N days/g",
        r"s/pid [0-9]+, up [^,]+/PID, UP/",
        r"s/typically .*/typically N/",
        r"/^JOB  /s/ +/ /g",
    ];
    host.write("printed", &printed);
    let masked = text(
        &sed.args(["-E", &masks.join(";")])
            .arg(host.path("printed"))
            .output()
            .unwrap()
            .stdout,
    );

    let path = format!("{}/tests/screens/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &masked).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    assert!(masked == expected, "{path} differs from:\n{masked}");
}

#[test]
fn the_morning_after() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    host.write("etc/cron.d/tidy.sh", "0 3 * * * root /opt/tidy\n");
    host.write("etc/cron.d/typo", "0 25 * * * root /opt/typo\n");
    host.write(JOBS, FILE);
    screen(&host, "daemon-down", &["why backup"]);
    host.start();
    ["backup", "report", "sync"]
        .iter()
        .for_each(|job| drop(host.ctl(&["trigger", "-w", job])));
    host.ok(&["pause", "sync", "--hold", "deploy", "--reason", "v2"]);

    screen(
        &host,
        "glance",
        &[
            "status",
            "list --state paused",
            "list --user nobody",
            "show sync",
            "show snyc",
        ],
    );
    let lines = [
        "why backup",
        "why report",
        "why sync",
        "why 'no space'",
        "why /opt/tidy",
        "why ROOT/etc/cron.d/typo",
        "why backup 2001-01-01T02:30",
        "why backup noon",
    ];
    screen(&host, "why", &lines);
}

#[test]
fn before_a_deploy() {
    let host = Host::new();
    host.write(JOBS, FILE);
    host.write(
        "new/jobs.toml",
        &FILE
            .replace("30 2", "45 4")
            .replace("job.sync", "job.mirror"),
    );
    let odd = "[job.a]\nschedule = ['* 3 * * *', '*/45 * 1-7 * mon']\ncommand = 'nosuch | date +\\%F'\nenv.DB_PASSWORD = 'x'\n\
               [job.b]\nschedule = '@at 2001-01-01'\ncommand = ['/etc/passwd']\nuser = 'nobody'\n";
    host.write("odd.toml", odd);
    host.write("table", "0 3 * * * root date +%F\n");
    let lines = [
        "check --strict ROOT/odd.toml",
        "check --as ROOT/etc/cron.d/my.job ROOT/table",
        "check --as ROOT/etc/cronward/jobs.d/other.toml ROOT/new/jobs.toml",
        "diff ROOT/new",
    ];
    screen(&host, "deploy", &lines);
    host.ok(&["check", host.path("odd.toml").to_str().unwrap()]);
}

#[test]
fn a_forecast_needs_no_daemon() {
    let host = Host::new();
    let job = |name: &str, schedule: &str, keys: &str| {
        format!("[job.{name}]\nschedule = '{schedule}'\ncommand = 'true'\n{keys}\n")
    };
    let jobs = [
        job(
            "dump",
            "0 2 * * *",
            "pool = 'db'\nretry = { attempts = 2, delay = '5m', jitter = 0 }",
        ),
        job("vacuum", "0 2 * * *", "pool = 'db'"),
        job("poll", "*/30 * * * *", ""),
        job("night", "30 2 * * *", "timezone = 'Europe/Berlin'"),
    ];
    host.write("f.toml", &(jobs.concat() + "[pool.db]\nsize = 1\n"));
    let lines = [
        "forecast -f ROOT/f.toml --from 2099-03-29 --for 8h --takes 1h --takes poll=40m --takes night=2h --fail dump=1",
        "forecast -f ROOT/f.toml night --from 2099-03-28 --for 3d --runs",
        "forecast -f ROOT/f.toml dumb",
    ];
    screen(&host, "forecast", &lines);
}
