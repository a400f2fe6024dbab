use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::job::{Command, KEYS, Layer, Settings, Size};
use crate::text::Text;

fn with_context<T>(read: impl FnOnce(&mut Context<'_>) -> T) -> T {
    let account_exists = &mut |_, name: &str| name != "ghost";
    read(&mut Context {
        zones: &mut Zones::default(),
        host: HostId::default(),
        account_exists,
    })
}

fn read(text: impl AsRef<[u8]>) -> Reading<JobFile> {
    with_context(|context| {
        read_job_file(
            Path::new("a.toml"),
            text.as_ref(),
            &Layer::default(),
            context,
        )
    })
}

fn faults(text: &str) -> Vec<String> {
    read(text)
        .diagnostics
        .iter()
        .map(ToString::to_string)
        .collect()
}

const JOB: &str = "[job.a]\nschedule = '@daily'\ncommand = 'true'\n";

#[test]
fn the_example_of_every_key_is_valid() {
    let keys: String = KEYS
        .iter()
        .map(|key| format!("{} = {}\n", key.name, key.example))
        .collect();
    let reading = read(format!("[job.a]\n{keys}"));
    assert_eq!(reading.diagnostics, []);
    assert_eq!(
        reading.content.unwrap().jobs.unpack()[0]
            .layer
            .settings
            .len(),
        KEYS.len() - 2
    );
}

#[test]
fn all_errors_come_at_once_each_with_line_excerpt_and_fix() {
    let text = "[job.a]\nschedul = '@daily'\ncommand = 'true'\ntimeout = '5 months'\nuser = 'ghost'\n\
                [job.b]\nschedule = '0 25 * * *'\ntimezone = 'Europe/Berln'\n";
    let reading = read(text);
    assert!(reading.content.is_none());

    let expected = [
        (2, "schedul", "did you mean `schedule`?"),
        (4, "'5 months'", "write days"),
        (5, "'ghost'", "useradd"),
        (6, "b", "add a line such as: command ="),
        (
            7,
            "'0 25 * * *'",
            "bad hour `25`: write a number from 0 to 23",
        ),
        (8, "'Europe/Berln'", "did you mean `Europe/Berlin`?"),
    ];
    assert_eq!(
        reading.diagnostics.len(),
        expected.len(),
        "{:#?}",
        reading.diagnostics
    );
    for (diagnostic, (line, pointed_at, fix)) in reading.diagnostics.iter().zip(expected) {
        let excerpt = diagnostic.excerpt.as_ref().unwrap();
        assert_eq!(
            (diagnostic.line, &excerpt.text[excerpt.start..excerpt.end]),
            (Some(line), pointed_at)
        );
        assert!(diagnostic.to_string().contains(fix), "{diagnostic}");
    }
}

#[test]
fn a_syntax_error_hides_no_other_error_and_causes_none() {
    let found = faults("[job.a]\nschedule = @daily\ncommand = 'true'\nnice = 99\n");
    assert_eq!(found.len(), 2, "{found:#?}");
    assert!(
        found[0].starts_with("a.toml:2:") && found[1].starts_with("a.toml:4: bad `nice`"),
        "{found:#?}"
    );
}

#[test]
fn each_wrong_value_is_refused_with_its_fix() {
    for (line, fix) in [
        ("timeout = 30", "timeout = \"1h\""),
        ("timeout = '0s'", "`false` means no timeout"),
        ("umask = 22", "octal digits in quotes"),
        ("directory = 'srv'", "full path"),
        ("env = { A = true }", "in quotes"),
        ("env = { A = \"\\u0000\" }", "NUL"),
        ("shell = 'bash -c'", "use an array"),
        ("success_codes = [256]", "0 to 255"),
        ("limits = { nofiles = 1 }", "`nofile`"),
        ("limits = { nofile = '9:8' }", "above its hard limit"),
        ("user = 4294967295", "0 to 4294967294"),
        ("tags = ['a b']", "not a valid name"),
        ("overlap = 'never'", "\"replace\" or \"allow\""),
        ("[job.a.b]\ncommand = 'x'", "needs quotes"),
        ("[jobs.b]", "did you mean `job`?"),
        ("[defaults]", "cronward.toml"),
    ] {
        let found = faults(&format!("{JOB}{line}\n"));
        assert!(
            matches!(&found[..], [only] if only.contains(fix)),
            "{line}: {found:#?}"
        );
    }
}

#[test]
fn crlf_and_a_byte_order_mark_read_like_a_clean_file() {
    let clean = "[job.a]\nschedule = '@daily'\ncommand = '''\necho 1\necho 2\n'''\nstdin = \"\"\"\na\\r\n\"\"\"\n";
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
    let file = read(saved).content.unwrap();
    assert_eq!(
        file.jobs.unpack()[0].command,
        Some(Command::Shell("echo 1\necho 2\n".into()))
    );
    assert_eq!(Some(file), read(clean).content);
}

#[test]
fn text_in_another_encoding_is_named_as_such() {
    let reading = read(b"[job.a]\n# caf\xe9\n");
    assert_eq!(
        reading.diagnostics[0].to_string(),
        "a.toml:2: this is not UTF-8 text; save the file as UTF-8"
    );
}

#[test]
fn an_unknown_account_is_reported_but_leaves_the_content_whole() {
    let reading = read(format!("{JOB}user = 'ghost'\n"));
    assert!(reading.content.is_some() && reading.diagnostics[0].is_error());
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let found = faults(&(0..500).map(|n| format!("x{n} = 1\n")).collect::<String>());
    assert_eq!(
        (found.len(), found[100].as_str()),
        (101, "a.toml: 400 more errors are not shown")
    );
}

#[test]
fn env_merges_other_values_replace_and_false_clears() {
    let host = "[defaults]\nenv = { A = 'default', B = 'default', C = 3 }\ntimeout = '1h'\ntags = ['x']\nnice = 5\n";
    let host = with_context(|context| read_host_settings(Path::new("h"), host.as_bytes(), context))
        .content
        .unwrap();
    let file = format!(
        "{JOB}env = {{ B = 'own' }}\ntimeout = false\ntags = ['y']\n[override.a]\nenv.A = false\n[override.b]\nenv = false"
    );
    let file = read(file).content.unwrap();

    let mut layers = vec![
        host.defaults,
        Arc::clone(&file.jobs.unpack()[0].layer),
        Arc::clone(&file.overrides[0]),
    ];
    let settings = Settings::from_layers(layers.clone());
    let expected =
        [("B", "own"), ("C", "3")].map(|(name, value)| (Text::from(name), Some(Text::from(value))));
    assert_eq!(*settings.env.variables, expected.into());
    assert_eq!(
        (settings.timeout, settings.tags.0, settings.nice.unwrap().0),
        (None, vec!["y".into()], 5)
    );

    layers.push(Arc::clone(&file.overrides[1]));
    assert!(Settings::from_layers(layers).env.variables.is_empty());
}

#[test]
fn sizes_count_a_bare_letter_in_powers_of_1024() {
    for (text, bytes) in [
        ("1G", 1 << 30),
        ("16MiB", 16 << 20),
        ("2 kB", 2000),
        ("512", 512),
    ] {
        assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
    }
}

#[test]
fn mangled_files_never_panic() {
    let sample: String = KEYS
        .iter()
        .map(|key| format!("{} = {}\n", key.name, key.example))
        .collect();
    let sample = format!("[job.\"é\"]\n{sample}[override.'*']\n{sample}");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text: Vec<char> = sample.chars().collect();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..text.len());
            text[at] = random
                .choice("\"'[]{}=.,#\\\n\r\0 é9-*/".chars().collect::<Vec<_>>())
                .unwrap();
        }
        let reading = read(text.into_iter().collect::<String>());
        assert!(reading.content.is_some() || !reading.diagnostics.is_empty());
    }
}
