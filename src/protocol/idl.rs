//! The interface in Varlink's definition language, derived from the JSON Schemas of its types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::methods::{Visitor, visit_all};
use super::{ERRORS, INTERFACE, Method};

struct Writer {
    schemas: SchemaGenerator,
    methods: String,
}

pub fn description() -> String {
    let mut writer = Writer {
        schemas: SchemaSettings::default().into_generator(),
        methods: String::new(),
    };
    visit_all(&mut writer);

    let mut text = format!(
        "# Drives cronward, the scheduler. Times are in RFC 3339.\ninterface {INTERFACE}\n"
    );
    for (name, schema) in writer
        .schemas
        .definitions()
        .iter()
        .filter(|(_, schema)| is_named(schema))
    {
        text += &format!(
            "\n{}type {name} {}\n",
            comment(schema, ""),
            writer.members(schema)
        );
    }
    text += &writer.methods;
    for (name, meaning) in ERRORS {
        text += &format!("\n# {meaning}\nerror {name} (message: string)\n");
    }
    text
}

impl Visitor for Writer {
    fn visit<M: Method>(&mut self) {
        let parameters = M::json_schema(&mut self.schemas).to_value();
        let reply = M::Reply::json_schema(&mut self.schemas).to_value();
        let (input, output) = (self.members(&parameters), self.members(&reply));
        self.methods += &format!(
            "\n{}method {}{input} -> {output}\n",
            comment(&parameters, ""),
            M::NAME
        );
    }
}

impl Writer {
    /// The fields of a struct or the values of an enum, in parentheses.
    fn members(&self, schema: &Value) -> String {
        if let Some(values) = schema["enum"].as_array() {
            return format!(
                "({})",
                values
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }

        let field = |(name, field): (&String, &Value)| {
            format!("{}  {name}: {}", comment(field, "  "), self.type_of(field))
        };
        match schema["properties"].as_object() {
            Some(fields) => format!(
                "(\n{}\n)",
                fields.iter().map(field).collect::<Vec<_>>().join(",\n")
            ),
            None => "()".into(),
        }
    }

    fn type_of(&self, schema: &Value) -> String {
        if let Some(name) = schema["$ref"]
            .as_str()
            .and_then(|reference| reference.rsplit('/').next())
        {
            let target = &self.schemas.definitions()[name];
            return if is_named(target) {
                name.into()
            } else {
                self.type_of(target)
            };
        }
        // Both forms of "this or null" put the null last.
        if schema["anyOf"].is_array() {
            return format!("?{}", self.type_of(&schema["anyOf"][0]));
        }

        let (optional, kind) = if schema["type"].is_array() {
            ("?", &schema["type"][0])
        } else {
            ("", &schema["type"])
        };
        let kind = match kind.as_str() {
            Some("string") => "string".into(),
            Some("integer") => "int".into(),
            Some("number") => "float".into(),
            Some("boolean") => "bool".into(),
            Some("array") => format!("[]{}", self.type_of(&schema["items"])),
            _ => "object".into(),
        };
        format!("{optional}{kind}")
    }
}

/// Varlink can name only structs and enums.
fn is_named(schema: &Value) -> bool {
    schema["properties"].is_object() || schema["enum"].is_array()
}

fn comment(schema: &Value, indent: &str) -> String {
    schema["description"]
        .as_str()
        .unwrap_or_default()
        .lines()
        .map(|line| format!("{indent}# {line}\n"))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_array_is_nested_and_no_name_is_shared() {
        let text = super::description();
        assert!(!text.contains("[][]"), "systemd reads no array of arrays");
        let mut names = std::collections::HashSet::new();
        for line in text
            .lines()
            .filter(|line| line.starts_with(char::is_alphabetic))
        {
            assert!(names.insert(line.split([' ', '(']).nth(1)), "{line}");
        }
    }
}
