//! What each released format has stored opens whole. `tests/formats/README.md` says how a folder is made.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// Whether all of `stored` is in `now`. Later releases may add fields.
fn is_within(stored: &Value, now: &Value) -> bool {
    match (stored, now) {
        (Value::Object(stored), _) => stored
            .iter()
            .all(|(field, value)| is_within(value, &now[field])),
        (Value::Array(stored), Value::Array(now)) => stored
            .iter()
            .all(|item| now.iter().any(|other| is_within(item, other))),
        _ => stored == now,
    }
}

#[test]
fn each_released_state_folder_opens_whole() {
    let formats =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")).unwrap();
    let formats = Vec::from_iter(
        formats
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir()),
    );
    assert!(!formats.is_empty());
    for format in formats {
        let mut host = Host::new();
        let copied = Command::new("sh")
            .args([
                "-c",
                "umask 022; cp -R --no-preserve=all \"$0\"/etc \"$0\"/var \"$1\"",
            ])
            .args([&format, &host.path("")])
            .status();
        assert!(copied.unwrap().success());
        host.start();

        let answers: Value =
            serde_json::from_slice(&fs::read(format.join("answers.json")).unwrap()).unwrap();
        for (command, stored) in answers.as_object().unwrap() {
            let words: Vec<&str> = command.split(' ').collect();
            let now = if stored.is_string() {
                host.ok(&words).into()
            } else {
                host.json(&words)
            };
            assert!(
                is_within(stored, &now),
                "{format:?}, {command}: {stored:#} is not within {now:#}"
            );
        }
        assert_eq!(host.json(&["status"])["degraded"], serde_json::json!([]));
    }
}
