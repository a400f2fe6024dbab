//! The values that a job's keys take. Each can only be made valid.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::schedule::Span;
use crate::text::Text;

/// The kernel's limit on one argument or variable, less its closing NUL.
const MAX_WORD: usize = 128 * 1024 - 1;
const MAX_INPUT: usize = 1024 * 1024;
const MAX_DESCRIPTION: usize = 4096;

/// Gives each type a `Deserialize` from a function that checks a loosely typed value.
macro_rules! read_with {
    ($($type:ty => $read:expr;)+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let read: fn(&Value) -> Result<$type, String> = $read;
                read(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    )+};
}
pub(super) use read_with;

read_with! {
    Command => Command::read;
    Argv => Argv::read;
    Shell => Shell::read;
    Account => Account::read;
    Env => Env::read;
    EnvFiles => |value| one_or_many(value).map(EnvFile::read).collect::<Result<_, _>>().map(EnvFiles);
    AbsolutePath => |value| absolute(string(value)?).map(AbsolutePath);
    Umask => Umask::read;
    Input => |value| bounded(string(value)?, MAX_INPUT).map(|text| Input(text.into()));
    Timeout => Timeout::read;
    ExitCodes => ExitCodes::read;
    Overlap => |value| choice(value, &[("skip", Overlap::Skip), ("queue", Overlap::Queue), ("replace", Overlap::Replace), ("allow", Overlap::Allow)]);
    Description => |value| bounded(string(value)?, MAX_DESCRIPTION).map(|text| Description(text.into()));
    Tags => Tags::read;
}

/// Also a date or time without quotes, which the TOML parser hands over as a table of one string.
pub fn string(value: &Value) -> Result<&str, String> {
    value
        .get("$__toml_private_datetime")
        .unwrap_or(value)
        .as_str()
        .ok_or_else(|| "expected a string in quotes".into())
}

pub(super) fn integer(value: &Value, min: i64, max: i64) -> Result<i64, String> {
    let number = value.as_i64().filter(|number| (min..=max).contains(number));
    number.ok_or_else(|| format!("expected a whole number from {min} to {max}"))
}

pub(super) fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Result<T, String> {
    let typed = value.as_str().unwrap_or_default().trim();
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(typed))
        .map(|(_, choice)| *choice);
    found.ok_or_else(|| {
        format!(
            "expected {}",
            choices
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect::<Vec<_>>()
                .join(" or ")
        )
    })
}

pub fn one_or_many(value: &Value) -> std::slice::Iter<'_, Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
}

fn bounded(text: &str, max: usize) -> Result<&str, String> {
    (text.len() <= max)
        .then_some(text)
        .ok_or_else(|| format!("this is {} bytes long; the limit is {max}", text.len()))
}

/// Something that the kernel takes as one argument.
fn word(text: &str) -> Result<Text, String> {
    if text.contains('\0') {
        return Err("a NUL character cannot be passed to a program".into());
    }
    bounded(text, MAX_WORD).map(Text::from)
}

fn absolute(path: &str) -> Result<Text, String> {
    if !path.starts_with('/') {
        return Err(format!("`{path}` must be a full path that starts with `/`"));
    }
    word(path)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Command {
    Shell(Text),
    Argv(Argv),
}

impl Command {
    /// For people to read: the words of an array are only joined.
    pub fn text(&self) -> Text {
        match self {
            Self::Shell(script) => script.clone(),
            Self::Argv(words) => Text::from(
                &words
                    .0
                    .iter()
                    .map(Text::as_bytes)
                    .collect::<Vec<_>>()
                    .join(&b' '),
            ),
        }
    }

    pub fn argv(&self, shell: &Shell) -> Vec<Text> {
        match self {
            Self::Shell(script) => shell.0.0.iter().chain([script]).cloned().collect(),
            Self::Argv(words) => words.0.to_vec(),
        }
    }

    pub(super) fn read(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) if text.trim().is_empty() => Err("the command is empty".into()),
            Value::String(text) => word(text).map(Self::Shell),
            Value::Array(_) => Argv::read(value).map(Self::Argv),
            _ => Err("expected a string or an array of strings".into()),
        }
    }
}

/// A program and its arguments; never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Argv(pub Arc<[Text]>);

impl Argv {
    fn read(value: &Value) -> Result<Self, String> {
        let words = value.as_array().ok_or("expected an array of strings")?;
        if words.first().is_none_or(|program| program == "") {
            return Err("the array must start with a program".into());
        }
        words
            .iter()
            .map(|item| word(string(item)?))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// What a string command is appended to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Shell(pub Argv);

impl Shell {
    pub fn at(path: Text) -> Self {
        Self(Argv([path, "-c".into()].into()))
    }

    fn read(value: &Value) -> Result<Self, String> {
        match value.as_str() {
            Some(path) if path.is_empty() || path.contains(" -") => Err(
                "a string is the path of a shell; for options, use an array that ends in \"-c\""
                    .into(),
            ),
            Some(path) => word(path).map(Self::at),
            None => Argv::read(value).map(Self),
        }
    }
}

impl Default for Shell {
    fn default() -> Self {
        Self::at("/bin/sh".into())
    }
}

/// The name or number of a user or group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Account(pub String);

impl Account {
    pub(super) fn read(value: &Value) -> Result<Self, String> {
        match value.as_str().map(str::trim) {
            Some(name)
                if name.is_empty()
                    || name.len() > 256
                    || name.contains(|c: char| c == ':' || c.is_control()) =>
            {
                Err("expected one name or number".into())
            }
            Some(name) => Ok(Self(name.into())),
            // The highest id means "leave unchanged" to the kernel.
            None => integer(value, 0, i64::from(u32::MAX) - 1).map(|id| Self(id.to_string())),
        }
    }
}

/// Variables to set, or with `None` to take out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct Env {
    pub variables: Arc<BTreeMap<Text, Option<Text>>>,
    #[serde(skip)]
    replaces: bool,
}

impl From<Arc<BTreeMap<Text, Option<Text>>>> for Env {
    fn from(variables: Arc<BTreeMap<Text, Option<Text>>>) -> Self {
        Self {
            variables,
            replaces: false,
        }
    }
}

impl Env {
    pub fn get(&self, name: &str) -> Option<&Text> {
        self.variables.get(&Text::from(name))?.as_ref()
    }

    pub(super) fn cleared() -> Self {
        Self {
            variables: Arc::default(),
            replaces: true,
        }
    }

    pub(super) fn merge(&mut self, stronger: &Self) {
        // The lines of a crontab share one set.
        if stronger.replaces || self.variables.is_empty() {
            self.variables = Arc::clone(&stronger.variables);
        } else {
            Arc::make_mut(&mut self.variables).extend(BTreeMap::clone(&stronger.variables));
        }
        if self.variables.values().any(Option::is_none) {
            Arc::make_mut(&mut self.variables).retain(|_, value| value.is_some());
        }
    }

    fn read(value: &Value) -> Result<Self, String> {
        let variable = |(name, value): (&String, &Value)| {
            if name.is_empty() || name.contains('=') {
                return Err(format!("`{name}` cannot be the name of a variable"));
            }
            let value = match value {
                Value::Bool(false) => None,
                Value::String(text) => Some(text.clone()),
                Value::Number(number) if !number.is_f64() => Some(number.to_string()),
                _ => return Err(format!("write the value of {name} in quotes")),
            };
            word(&format!("{name}={}", value.as_deref().unwrap_or_default()))?;
            Ok((name.into(), value.as_ref().map(Text::from)))
        };
        let table = value.as_object().ok_or("expected a table of variables")?;
        Ok(Self {
            variables: Arc::new(table.iter().map(variable).collect::<Result<_, _>>()?),
            replaces: false,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct EnvFiles(pub Vec<EnvFile>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EnvFile {
    pub path: Text,
    pub optional: bool,
}

impl EnvFile {
    fn read(value: &Value) -> Result<Self, String> {
        let text = string(value)?;
        Ok(Self {
            path: absolute(text.strip_prefix('-').unwrap_or(text))?,
            optional: text.starts_with('-'),
        })
    }
}

impl Serialize for EnvFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!(
            "{}{}",
            if self.optional { "-" } else { "" },
            self.path
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct AbsolutePath(pub Text);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Umask(pub u32);

impl Umask {
    fn read(value: &Value) -> Result<Self, String> {
        let mask = value
            .as_str()
            .and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
        mask.filter(|mask| *mask <= 0o777)
            .map(Self)
            .ok_or_else(|| "expected octal digits in quotes, up to 777".into())
    }
}

impl Serialize for Umask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:03o}", self.0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Input(pub Text);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Timeout(pub Span);

impl Timeout {
    fn read(value: &Value) -> Result<Self, String> {
        match value
            .as_str()
            .ok_or("expected a duration in quotes, with a unit")?
            .parse::<Span>()?
        {
            span if span.0.is_zero() => {
                Err("this would end every run at once; `false` means no timeout".into())
            }
            span => Ok(Self(span)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ExitCodes(pub Vec<u8>);

impl ExitCodes {
    fn read(value: &Value) -> Result<Self, String> {
        let codes = one_or_many(value).map(|code| integer(code, 0, 255).map(|code| code as u8));
        match codes.collect::<Result<Vec<_>, _>>()? {
            codes if codes.is_empty() => Err("give at least one exit code".into()),
            codes => Ok(Self(codes)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    Skip,
    Queue,
    Replace,
    Allow,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Description(pub String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Tags(pub Vec<String>);

impl Tags {
    fn read(value: &Value) -> Result<Self, String> {
        let tag =
            |value| string(value).and_then(|tag| super::check_name(tag).map(|()| tag.to_owned()));
        one_or_many(value)
            .map(tag)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
