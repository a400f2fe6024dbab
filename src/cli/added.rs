//! `add` and `remove`.

use serde_json::{Map, Value, json};

use super::arguments::Adding;
use super::{Outcome, Session};
use crate::protocol::{Add, Remove};

/// `KEY=VALUE`. A value that is not TOML is a string, so `timeout=1h` needs no quotes.
pub(super) fn setting(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
        .ok_or("write KEY=VALUE")?;
    let value = match value.parse::<toml::Value>() {
        Ok(parsed) if !parsed.is_datetime() => json!(parsed),
        Err(error) if value.starts_with(['{', '[', '"', '\'']) => {
            return Err(error.message().into());
        }
        _ => value.into(),
    };
    Ok((key.into(), value))
}

impl Session {
    pub(super) fn add(
        &mut self,
        Adding {
            name,
            schedule,
            settings,
            rm,
            command,
        }: Adding,
    ) -> Outcome {
        let mut settings = Map::from_iter(settings);
        settings.insert(
            "command".into(),
            if let [script] = &command[..] {
                json!(script)
            } else {
                json!(command)
            },
        );
        if !schedule.is_empty() {
            settings.insert("schedule".into(), json!(schedule));
        }

        let reply = self.call(&Add {
            name,
            settings: Some(settings),
            transient: Some(rm),
            only_new: None,
        })?;
        let next = reply.job.next.map_or("it has no due time".into(), |due| {
            format!("next at {}", self.screen.time_and_relative(due))
        });
        self.conclude(
            &reply,
            [format!(
                "{}: {}; {next}",
                reply.job.name,
                if reply.changed { "stored" } else { "unchanged" }
            )],
            "",
        )
    }

    pub(super) fn remove(&mut self, name: String) -> Outcome {
        let reply = self.call(&Remove { name: name.clone() })?;
        self.conclude(&reply, [format!("{name}: removed")], "")
    }
}
