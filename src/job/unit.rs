//! The value of the key `systemd`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::values::read_with;

read_with! {
    Unit => Unit::read;
}

/// Properties of a systemd unit, each with one value or several.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Unit(pub BTreeMap<String, Vec<String>>);

impl Unit {
    /// Those that the keeper sets, or that would take the run out of its sight, each with what to use instead.
    const OURS: [(&str, &str); 9] = [
        ("User", "`user`"),
        ("Group", "`group`"),
        (
            "Environment",
            "`env`, since anyone can read a unit's properties",
        ),
        ("ExecStart", "`command`"),
        ("Restart", "`retry`"),
        ("StandardInput", "`stdin`"),
        ("StandardOutput", "`cronctl logs`"),
        ("StandardError", "`cronctl logs`"),
        ("RemainAfterExit", "a service of its own"),
    ];

    fn read(value: &Value) -> Result<Self, String> {
        let word = |value: &Value| match value {
            Value::String(text) if !text.contains(['\0', '\n']) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
            _ => Err(
                "a property is one line of text, a number, true or false, or an array of those"
                    .to_string(),
            ),
        };
        let property = |(name, value): (&String, &Value)| match Self::OURS
            .iter()
            .find(|(ours, _)| ours == name)
        {
            Some((_, instead)) => Err(format!("`{name}` cannot be set here; use {instead}")),
            None if !name.starts_with(|c: char| c.is_ascii_uppercase())
                || !name.chars().all(|c| c.is_ascii_alphanumeric()) =>
            {
                Err(format!(
                    "`{name}` is not the name of a unit property, such as MemoryMax"
                ))
            }
            None => Ok((
                name.clone(),
                super::values::one_or_many(value)
                    .map(word)
                    .collect::<Result<_, _>>()?,
            )),
        };
        value
            .as_object()
            .ok_or("expected a table of unit properties")?
            .iter()
            .map(property)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
