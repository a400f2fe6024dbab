//! Input that is mangled, or past a stated limit.

use crate::harness::*;
use crate::parsers::{SAMPLES, check};

#[test]
fn no_parser_breaks_on_mangled_input() {
    let random = &mut fastrand::Rng::with_seed(1);
    for sample in SAMPLES {
        assert!(check(sample.as_bytes()), "{sample}");
        for _ in 0..1000 {
            let mut input = sample.as_bytes().to_vec();
            for _ in 0..random.u8(1..4) {
                let (at, other) = (
                    random.usize(1..=input.len()),
                    random.choice(SAMPLES).unwrap().as_bytes(),
                );
                let piece = &other[random.usize(..other.len())..];
                let pieces: [&[u8]; 4] = [
                    &piece[..piece.len().min(random.usize(..12))],
                    &[random.u8(..)],
                    b"99999999999999999999",
                    b"0",
                ];
                input.splice(
                    at..input.len().min(at + random.usize(..4)),
                    random.choice(pieces).unwrap().iter().copied(),
                );
            }
            assert!(
                std::panic::catch_unwind(|| check(&input)).is_ok(),
                "{}",
                input.escape_ascii()
            );
        }
    }
}

#[test]
fn each_limit_is_refused_by_name_within_256_mib() {
    let (host, long) = (Host::new(), |bytes: usize| "a".repeat(bytes));
    let job = |keys: String| {
        (
            "",
            format!("[job.a]\nschedule = '@daily'\ncommand = 'true'\n{keys}\n"),
        )
    };
    let table = |text: String| ("--crontab", text);
    let cases = [
        (("", "#".repeat(17 << 20)), "limit of 16.0 MiB"),
        (
            ("", manual(&long(201), "true", "")),
            "at most 200 characters",
        ),
        (("", manual("a", &long(1 << 17), "")), "the limit is 131071"),
        (
            (
                "",
                format!(
                    "[job.a]\ncommand = 'true'\nschedule = '{}'",
                    "1,".repeat(600)
                ),
            ),
            "at most 1024 bytes",
        ),
        (
            (
                "",
                format!(
                    "[job.a]\ncommand = 'true'\nschedule = [{}]",
                    "'@daily',".repeat(1001)
                ),
            ),
            "1 to 1000 schedules",
        ),
        (
            job(format!("stdin = '{}'", long((1 << 20) + 1))),
            "the limit is 1048576",
        ),
        (
            job(format!("description = '{}'", long(4097))),
            "the limit is 4096",
        ),
        (job(format!("metadata.a = '{}'", long(17 << 10))), "16"),
        (
            job(format!("metadata.a = {}", "[".repeat(1 << 20))),
            "recurs",
        ),
        (job("timeout = '40000d'".into()), "36500"),
        (job("queue = { depth = 1001 }".into()), "1000"),
        (job("x\n".repeat(100_000)), "more errors are not shown"),
        (table("* * * * * a\n".repeat(200_001)), "too many entries"),
        (table(format!("* * * * * {}\n", long(1 << 17))), "too long"),
        (
            table(String::from_iter(
                (0..1001).map(|name| format!("A{name}=1\n")),
            )),
            "too many environment variables",
        ),
    ];
    let refusal = |arguments: &[&str]| {
        let output = host
            .command("prlimit")
            .args(["--data=268435456", CRONCTL, "check", "--json"])
            .args(arguments.iter().filter(|word| !word.is_empty()))
            .output()
            .unwrap();
        assert_eq!(
            output.status.code(),
            Some(1),
            "{arguments:?}: {}",
            text(&output.stderr)
        );
        text(&output.stdout)
    };
    for ((option, input), words) in cases {
        host.write("input", &input);
        let told = refusal(&[option, host.path("input").to_str().unwrap()]);
        assert!(told.contains(words), "{words}: {told:.600}");
    }
    assert!(refusal(&["/dev/zero"]).contains("limit of 16.0 MiB"));
}
