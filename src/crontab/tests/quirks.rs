//! Rare lines, and what the old crons made of them.

use std::time::{Duration, Instant};

use super::*;

fn is_dormant(job: &Definition) -> bool {
    job.layer.cron.as_ref().unwrap().dormant.is_some()
}

#[test]
fn a_crlf_line_is_dormant_unless_its_cr_is_surely_harmless() {
    for (command, expected) in [
        ("/bin/true >/dev/null", true),
        ("cd /srv && ./purge.sh", true),
        ("/usr/bin/php /srv/purge.php", true),
        ("date +\\%F", true),
        ("purge 'a #b' \" #\" \\ #c d#e ${f:- #}", true),
        ("purge 'it' # it's old", false),
        ("cat%input", false),
    ] {
        let jobs = jobs(format!("@daily {command}\r\n"));
        assert_eq!(is_dormant(&jobs[0]), expected, "{command}");
    }
}

#[test]
fn a_cr_inside_a_line_is_an_error_only_if_it_hides_a_job_and_never_pauses_the_file() {
    let reading = read("@daily sed -i \"s/\r*$//\" f\n", Debian);
    assert!(reading.diagnostics.is_empty() && reading.content.unwrap().jobs.len() == 1);
    assert!(read("# old\r* * typo\r", Debian).diagnostics[0].is_error());
    assert!(matches!(&jobs("# old\r@daily x\n@daily y\n")[..], [only] if !is_dormant(only)));
}

#[test]
fn debians_cron_ignored_a_file_whose_long_variable_lost_its_quote() {
    for (quote, length, expected) in [("'", 994, false), ("'", 995, true), ("", 2000, false)] {
        let text = format!("V={quote}{}{quote}\n@daily x\n", "v".repeat(length));
        assert_eq!(is_dormant(&jobs(text)[0]), expected, "{length}");
    }
}

#[test]
fn cron_tz_can_be_a_path_in_tzdata_or_the_hosts_zone() {
    for (value, expected) in [
        ("/usr/share/zoneinfo/Asia/Tokyo", Some("Asia/Tokyo")),
        (":/usr/share/zoneinfo/Asia/Tokyo", Some("Asia/Tokyo")),
        (":/etc/localtime", None),
        ("/usr/share/zoneinfo/../zoneinfo/Asia/Tokyo", Some("UTC")),
    ] {
        let reading = read(format!("CRON_TZ=EST\nCRON_TZ={value}\n@daily x\n"), Cronie);
        let layer = reading.content.unwrap().jobs.unpack().remove(0).layer;
        assert_eq!(
            Settings::from_layers(vec![layer]).timezone.as_deref(),
            expected
        );
        assert_eq!(reading.diagnostics.is_empty(), expected != Some("UTC"));
    }
}

#[test]
fn thousands_of_unknown_zones_cost_only_the_suggestions_that_are_shown() {
    let time = |count: u32| {
        let lines = (0..count).map(|index| format!("CRON_TZ=Europe/Berln{index}\n@daily x\n"));
        let (text, start) = (lines.collect::<String>(), Instant::now());
        let first = read(text, Cronie).diagnostics.remove(0);
        assert!(first.to_string().contains("mean `Europe/Berlin`"));
        start.elapsed()
    };
    assert!(time(3000) < time(50) * 10 + Duration::from_secs(2));
}

#[test]
fn identical_lines_under_different_variables_keep_their_identities() {
    let (staging, prod) = ("DB=staging\n@daily x\n", "DB=prod\n@daily x\n");
    let (both, swapped) = (
        names(&[staging, prod].concat()),
        names(&[prod, staging].concat()),
    );
    assert_eq!([&both[0], &both[1]], [&swapped[1], &swapped[0]]);

    for (old, new) in [
        (format!("{staging}{prod}"), prod.to_owned()),
        (format!("DEBUG=1\n{staging}{prod}"), prod.to_owned()),
        (
            format!("{staging}DB=prod\nA=1\n@daily x\n"),
            format!("A=1\n{prod}"),
        ),
    ] {
        let (old, new) = (jobs(old), jobs(new));
        let pairs = |old, new| {
            Succession::default().next(&Definitions::pack(old), &Definitions::pack(new), false)
        };
        assert_eq!(
            pairs(&old, &new),
            [(old[1].name.clone(), new[0].name.clone())]
        );
        assert_eq!(
            pairs(&new, &old),
            [(new[0].name.clone(), old[1].name.clone())]
        );
    }
}

#[test]
fn migrate_names_a_zone_or_leaves_the_line_out_and_keeps_an_escaped_blank() {
    let text = b"CRON_TZ=JST-9\n@daily echo a\\ \nCRON_TZ=CET-1CEST,M3.5.0,M10.5.0/3\n@daily x\n";
    let (toml, left_out) =
        with_context(|context| migrate(&table(Some("ann"), Cronie), text, context));
    let job = &toml.parse::<toml::Table>().unwrap()["job"]["ann-echo"];
    assert_eq!(
        (job["timezone"].as_str(), job["command"].as_str(), left_out),
        (Some("Etc/GMT-9"), Some("echo a\\ "), vec![4])
    );
}
