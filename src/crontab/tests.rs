mod quirks;

use super::*;
use crate::config::{Context, HostId, JobFile, Reading, read_job_file};
use crate::job::Dialect::{Cronie, Debian};
use crate::job::{Definition, Definitions, Layer, Settings};
use crate::schedule::{Timeline, Timestamp, Zone, Zones};

fn with_context<T>(work: impl FnOnce(&mut Context<'_>) -> T) -> T {
    work(&mut Context {
        zones: &mut Zones::default(),
        host: HostId::default(),
        account_exists: &mut |_, name| name != "ghost",
    })
}

fn table(user: Option<&str>, dialect: Dialect) -> Table<'_> {
    Table {
        place: "crontab/ann",
        took_bare_variables: &|| false,
        ..Table::loose(Path::new("t"), user, dialect)
    }
}

fn read(text: impl AsRef<[u8]>, dialect: Dialect) -> Reading<JobFile> {
    with_context(|context| read_table(&table(Some("ann"), dialect), text.as_ref(), context))
}

fn jobs(text: impl AsRef<[u8]>) -> Vec<Definition> {
    read(text, Debian).content.unwrap().jobs.unpack()
}

fn names(text: &str) -> Vec<String> {
    jobs(text).iter().map(|job| job.name.to_string()).collect()
}

fn times(job: &Definition) -> Vec<Timestamp> {
    let (zone, from) = (
        Zones::default().get("Europe/Berlin").unwrap(),
        Timestamp::from_secs(1_806_192_000),
    );
    let timeline = Timeline::starting(job.schedule.as_ref().unwrap(), &zone, from);
    std::iter::successors(timeline.next(from), |due| timeline.next(*due))
        .take(40)
        .collect()
}

#[test]
fn a_name_survives_moves_spacing_and_releases_and_identical_lines_get_two() {
    let both = names("5 4 * * * one\n5 4 * * * two\n");
    // A change here would cut every crontab job off from its history, pause and overrides.
    assert_eq!(both[0], "crontab/ann:41dbc9");
    assert_eq!(
        names("# new\nA=b\n 5  4\t* * * two \r\n@daily new\n5 4 * * * one"),
        [&*both[1], &*names("@daily new")[0], &*both[0]]
    );

    let many = names(&"5 4 * * * one\n".repeat(10_000));
    assert!(
        many[0] == both[0] && many.iter().collect::<std::collections::HashSet<_>>().len() == 10_000
    );
}

#[test]
fn a_table_as_people_save_it_gives_the_same_jobs() {
    let essence = |text: &[u8]| {
        let settings = |job: &Definition| Settings::from_layers(vec![job.layer.clone()]).values();
        jobs(text)
            .iter()
            .map(|job| (job.name.clone(), job.command.clone(), settings(job)))
            .collect::<Vec<_>>()
    };
    let clean = essence(b"# cafe\nMAILTO=\"\"\n\n@daily a%in\n1 2 * * * b\n");
    assert_eq!(clean.len(), 2);
    assert_eq!(
        essence(b"\xef\xbb\xbf# caf\xe9\r\nMAILTO=\r\n\r\n@daily a%in\r\n1 2 * * * b"),
        clean
    );
    assert_eq!(
        jobs(b"@daily echo caf\xe9")[0]
            .command
            .as_ref()
            .unwrap()
            .text()
            .as_bytes(),
        b"echo caf\xe9"
    );
}

#[test]
fn a_bad_line_costs_only_itself_and_says_what_is_wrong() {
    for (line, words) in [
        ("export A=b", "no `export`"),
        ("5/10 * * * * x", "as in 5-59/2"),
        (
            "0 0 * * monday x",
            "bad day-of-week: write a number from 0 to 7, or a name of three letters",
        ),
        ("* * * * * a\0b", "NUL"),
        ("# old\r@daily x", "CR alone"),
    ] {
        let reading = read(format!("@daily a\n{line}\n@daily b\n"), Debian);
        assert_eq!(reading.content.unwrap().jobs.len(), 2);
        assert!(
            matches!(&reading.diagnostics[..], [only] if only.line == Some(2) && only.to_string().contains(words)),
            "{:?}",
            reading.diagnostics
        );
    }
}

#[test]
fn a_line_that_is_surely_not_what_was_meant_gets_the_line_that_would_be() {
    for (line, mended) in [
        ("0 22-2 * * * x", "0 22-23,0-2 * * * x"),
        ("0 22-2/2 * * * x", "0 22,0,2 * * * x"),
        ("0 0 * nov-mar/2 * x", "0 0 * 11,1,3 * x"),
        ("0 0 * * fri-tue/2 x", "0 0 * * 5,0,2 x"),
        ("@daily date +\\%F_%H", "date +\\%F_\\%H"),
        ("@daily curl http://x/?q=a%20b", "?q=a\\%20b"),
        ("0 6 * * sat-sun x", "0 6 * * 6-7 x"),
        ("0 6 * * 1#1 x", "0 6 */32,1-7 * 1 x"),
        ("0 6 * * 0#2 x", "0 6 8-14 * */7 x"),
        (
            "0 6 * * 1#2 x",
            "`0 6 8-14 * *` and start the command with: [ $(date +\\%w) = 1 ] &&",
        ),
        ("*/20/2 * * * * x", "*/20 * * * * x"),
        (
            "@daily tar cf $(date +%F-%H).tar",
            "@daily tar cf $(date +\\%F-\\%H).tar",
        ),
        (
            "CRON_TZ=Asia/Tokyo",
            "override.\"crontab/ann:*\".timezone = \"Asia/Tokyo\"",
        ),
        ("MAILTO=-oQ/tmp", "or \"\" for no mail"),
    ] {
        let diagnostics = read(line, Debian).diagnostics;
        assert!(
            matches!(&diagnostics[..], [only] if !only.is_error() && only.help.as_ref().unwrap().ends_with(mended)),
            "{diagnostics:?}"
        );
    }
    assert_eq!(
        read(
            "MAILTO=a@x, b@x\n@daily mail -s 'hi' ann%Dear Ann,%%bye\n@daily date +\\%F",
            Debian
        )
        .diagnostics,
        []
    );
}

#[test]
fn what_the_old_cron_was_not_running_is_dormant() {
    let (a, long) = ("@daily a 1\n", format!("@daily {}\n", "x ".repeat(500)));
    for (rest, debian, cronie) in [
        ("@daily b 1\n# no newline", [false, false], [false, false]),
        ("@daily b 1", [true, true], [false, true]),
        ("61 * * * * bad\n@daily b 1\n", [true, true], [false, false]),
        ("MAILTO=\n@daily b 1\n", [true, true], [false, false]),
        ("\r\n@daily b 1\n", [true, true], [false, false]),
        ("@daily b 1\r\n", [false, true], [false, true]),
        ("@daily /bin/b\r\n", [false, true], [false, true]),
        ("\u{feff}@daily b 1\n", [true, true], [false, true]),
        ("SHELL=bash\n@daily b 1\n", [false, true], [false, true]),
        ("0 0 * * sat-sun b 1\n", [false, false], [false, true]),
        (&long, [true, true], [false, false]),
    ] {
        for (dialect, expected) in [(Debian, debian), (Cronie, cronie)] {
            let jobs = read(format!("{a}{rest}"), dialect)
                .content
                .unwrap()
                .jobs
                .unpack();
            let dormant: Vec<bool> = jobs
                .iter()
                .map(|job| job.layer.cron.as_ref().unwrap().dormant.is_some())
                .collect();
            assert_eq!(dormant, expected, "{dialect:?}: {rest:?}");
        }
    }
}

#[test]
fn cronie_has_zones_delays_random_ranges_and_flags() {
    let text = "0 9 * * * plain\nRANDOM_DELAY=600\n0 9 * * * delayed\nRANDOM_DELAY=0\n10~20 ~ * * * -n random\nCRON_TZ=JST-9\n0 9 * * * zoned\n";
    let jobs = read(text, Cronie).content.unwrap().jobs.unpack();
    let delay = times(&jobs[1])[5].since(times(&jobs[0])[5]).as_secs();
    assert!(
        delay.is_multiple_of(60) && (60..36_000).contains(&delay),
        "{delay}"
    );
    assert!(
        (10..=20).contains(&(times(&jobs[2])[0].secs() / 60 % 60))
            && jobs[2].layer.cron.as_ref().unwrap().mails_only_failures
    );
    assert_eq!(
        Settings::from_layers(vec![jobs[3].layer.clone()])
            .timezone
            .as_deref(),
        Some("JST-9")
    );
    assert_eq!(
        Some(&jobs),
        read(text, Cronie)
            .content
            .as_ref()
            .map(|file| file.jobs.unpack())
            .as_ref()
    );

    let quiet =
        with_context(|context| read_table(&table(None, Cronie), b"-@daily root x\n", context));
    assert!(
        quiet.content.unwrap().jobs.unpack()[0]
            .layer
            .cron
            .as_ref()
            .unwrap()
            .is_quiet
    );
}

#[test]
fn a_delayed_schedule_counts_like_any_other() {
    let (job, zone) = (
        read("RANDOM_DELAY=900\n*/20 22,23 * * * x", Cronie)
            .content
            .unwrap()
            .jobs
            .unpack()
            .remove(0),
        Zone::utc(),
    );
    let timeline = Timeline::starting(job.schedule.as_ref().unwrap(), &zone, Timestamp::default());
    let due: Vec<_> = std::iter::successors(timeline.next(Timestamp::default()), |due| {
        timeline.next(*due)
    })
    .take(30)
    .collect();
    assert_eq!(timeline.count(due[1], due[28]), 27);
}

#[test]
fn an_edited_line_succeeds_the_one_that_it_replaces() {
    let old = jobs("@daily keep\n@daily moved\n@daily edited\n@daily keep too\n@daily removed\n");
    let new =
        jobs("@weekly added\n@daily keep\n@hourly rewritten\n@daily keep too\n@hourly moved\n");
    assert_eq!(
        Succession::default().next(&Definitions::pack(&old), &Definitions::pack(&new), false),
        [
            (old[1].name.clone(), new[4].name.clone()),
            (old[2].name.clone(), new[2].name.clone())
        ]
    );
}

#[test]
fn a_table_past_a_limit_is_refused_whole() {
    let variables: String = (0..900).map(|index| format!("V{index}=1\n")).collect();
    for text in [
        "@daily x\n".repeat(10_001),
        variables.clone() + &variables.replace('V', "W"),
        variables + &"A=1\n@daily x\n".repeat(300),
    ] {
        let reading = read(text, Debian);
        assert!(
            reading.content.is_none() && reading.diagnostics[0].message.starts_with("too many")
        );
    }
    assert_eq!(read("bad\n".repeat(100_000), Debian).diagnostics.len(), 100);
}

#[test]
fn migrate_keeps_comments_and_names_jobs_after_their_programs() {
    let text = "# nightly\nMAILTO=\"\"\nA=it's\n\n30 2 * * * cd /srv && nice -n 5 ./Back_up.sh >/dev/null 2>&1\n@reboot back-up%a%b\noops\n";
    let (toml, left_out) =
        with_context(|context| migrate(&table(Some("ann"), Debian), text.as_bytes(), context));
    let rest = "env = { A = \"it's\", MAILTO = \"\", PATH = \"/usr/bin:/bin\" }\noverlap = \"allow\"\npam = true\n\n";
    let expected = format!(
        "# nightly\n\n[job.ann-back-up]\nschedule = \"30 2 * * *\"\nuser = \"ann\"\ncommand = \"cd /srv && nice -n 5 ./Back_up.sh >/dev/null 2>&1\"\n{rest}\
         [job.ann-back-up-2]\nschedule = \"@reboot\"\nuser = \"ann\"\ncommand = \"back-up\"\nstdin = \"\"\"\na\nb\n\"\"\"\n{rest}# Not carried over: oops\n"
    );
    assert_eq!((toml, left_out), (expected, vec![7]));
}

#[test]
fn no_table_panics_and_whatever_runs_migrates_to_the_same_job() {
    let fields = [
        "*",
        "*",
        "*",
        "*",
        "1",
        "0",
        "5-2",
        "2-5/2",
        "*/7",
        "1,*",
        "*,3",
        "7",
        "6-0",
        "sat-sun",
        "1#2",
        "3~5",
        "~",
        "*5",
        "99999999999",
        "*/99999999999",
        "é",
        "",
    ];
    let words: [&[u8]; 16] = [
        b"x", b" ", b"%", b"\\", b"'", b"\"", b"'''", b"=", b"#", b"-n ", b"\xe9", b"\x1b", b"\r",
        b"\t", b"$(", b"+",
    ];
    let (mut random, mut migrated) = (fastrand::Rng::with_seed(9), 0);
    for _ in 0..6000 {
        let mut text = (0..5)
            .map(|_| {
                random
                    .choice(&fields[..random.clone().usize(4..=fields.len())])
                    .unwrap()
                    .to_string()
                    + " "
            })
            .collect::<String>()
            .into_bytes();
        let junk = |random: &mut fastrand::Rng| {
            (0..random.usize(..6))
                .flat_map(|_| random.choice(words).unwrap())
                .copied()
                .collect::<Vec<u8>>()
        };
        text = [
            b"V=",
            &junk(&mut random)[..],
            b"\n#",
            &junk(&mut random),
            b"\n",
            &text,
            b"x",
            &junk(&mut random),
            b"x",
        ]
        .concat();
        let dialect = if random.bool() { Debian } else { Cronie };

        let (toml, _) =
            with_context(|context| migrate(&table(Some("ann"), dialect), &text, context));
        let reading = with_context(|context| {
            read_job_file(Path::new("m"), toml.as_bytes(), &Layer::default(), context)
        });
        let new = reading
            .content
            .unwrap_or_else(|| panic!("{toml}\n{:?}", reading.diagnostics))
            .jobs
            .unpack();
        if let ([old], [new]) = (
            &read(&text, dialect).content.unwrap().jobs.unpack()[..],
            &new[..],
        ) {
            let essence = |job: &Definition| {
                let settings = Settings::from_layers(vec![job.layer.clone()]);
                (
                    times(job),
                    job.command
                        .as_ref()
                        .unwrap()
                        .text()
                        .as_bytes()
                        .trim_ascii_end()
                        .to_vec(),
                    settings.env.get("V").cloned(),
                    settings.stdin,
                )
            };
            assert_eq!(
                essence(old),
                essence(new),
                "{}\n{toml}",
                text.escape_ascii()
            );
            migrated += 1;
        }
    }
    assert!(migrated > 1000, "{migrated}");
}
