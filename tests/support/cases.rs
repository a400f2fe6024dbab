//! The cases recorded from the real crons.

use serde_json::Value;

pub fn cases(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!(
        "{}/tests/cases/{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    let cases: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(cases.len() > 40);
    cases
}
