//! The API in OpenAPI 3.1, derived from the JSON Schemas of its requests and replies.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::failure::{Failure, STATUSES};
use super::parameters::{Sources, is_of_type};
use crate::protocol::Tokens;

pub(super) struct Operation {
    pub id: &'static str,
    pub method: Method,
    pub path: &'static str,
    /// The parameter that the path gives.
    pub bound: Option<&'static str>,
    pub tokens: &'static [Tokens],
    /// Those that come with its reply.
    pub statuses: &'static [u16],
}

pub(super) struct Description {
    replies: SchemaGenerator,
    paths: Value,
}

impl Default for Description {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .for_serialize()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            replies: settings.into_generator(),
            paths: json!({}),
        }
    }
}

/// With no references, and with the bound that Rust's integers have.
fn parameters_of<P: JsonSchema>() -> Value {
    let bound = |schema: &mut Schema| {
        if is_of_type(schema.as_value(), "integer") {
            schema.insert("maximum".into(), u64::MAX.into());
        }
    };
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings
        .with_transform(RecursiveTransform(bound))
        .into_generator()
        .into_root_schema_for::<P>()
        .to_value()
}

/// Outside a body there is no null: such a parameter is left out.
fn parameter(name: &str, place: &str, is_required: bool, schema: &Value) -> Value {
    let mut schema = schema.clone();
    if schema["type"].is_array() {
        schema["type"] = schema["type"][0].take();
    }
    schema
        .get_mut("enum")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|values| values.retain(|value| !value.is_null()));
    let about = schema
        .as_object_mut()
        .and_then(|schema| schema.remove("description"));
    json!({ "name": name, "in": place, "required": is_required, "description": about.unwrap_or("".into()), "schema": schema })
}

impl Description {
    pub fn json<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.replies.subschema_for::<T>() } })
    }

    pub fn text(media_type: &str) -> Value {
        json!({ media_type: { "schema": { "type": "string" } } })
    }

    pub fn add<P: JsonSchema>(&mut self, operation: &Operation, content: &Value) -> Sources {
        let schema = parameters_of::<P>();
        let (about, sources) = (
            schema["description"].clone(),
            Sources::new(&operation.method, operation.bound, schema),
        );
        let (others, mut parameters) = (&sources.others, Vec::new());
        let required = others["required"].as_array().cloned().unwrap_or_default();

        if let Some(((_, schema), name)) = sources
            .in_path
            .as_ref()
            .zip(operation.path.split(['{', '}']).nth(1))
        {
            let word = json!({ "type": "string", "minLength": 1, "description": "Write a slash in it as %2F." });
            parameters.push(parameter(
                name,
                "path",
                true,
                if is_of_type(schema, "integer") {
                    schema
                } else {
                    &word
                },
            ));
        }
        let key = json!({ "type": "string", "description": "A second request with the same key within a day starts nothing, and gets the first one's run." });
        parameters.extend(
            sources
                .in_headers
                .iter()
                .map(|(_, header)| parameter(header, "header", false, &key)),
        );
        let in_query = others["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|_| !sources.has_body);
        parameters.extend(in_query.map(|(name, schema)| {
            parameter(name, "query", required.contains(&json!(name)), schema)
        }));

        let scopes = Vec::from_iter(operation.tokens.iter().filter_map(|tokens| {
            if let Tokens::With(scope) = tokens {
                Some(scope)
            } else {
                None
            }
        }));
        let mut described = json!({ "operationId": operation.id, "summary": about, "parameters": parameters, "security": [{ "token": scopes }], "responses": {} });
        if sources.has_body {
            described["requestBody"] = json!({ "required": !required.is_empty(), "content": { "application/json": { "schema": others } } });
        }
        let failure = self.json::<Failure>();
        for (status, _) in STATUSES {
            described["responses"][status.to_string()] =
                json!({ "$ref": format!("#/components/responses/{status}") });
        }
        for status in operation.statuses {
            described["responses"][status.to_string()] = match status {
                ..400 => json!({ "description": "The reply.", "content": content }),
                _ => {
                    json!({ "description": "The reply, or an error.", "content": { "application/json": { "schema": { "anyOf": ([content, &failure].map(|each| &each["application/json"]["schema"])) } } } })
                }
            };
        }
        self.paths[operation.path][operation.method.as_str().to_lowercase()] = described;
        sources
    }

    pub fn finish(mut self, prefix: &str) -> Value {
        for (path, about) in [
            ("/health", "Whether this server is up."),
            ("/ready", "Whether the daemon is up too."),
        ] {
            let [up, down] = ["Up.", "Down."].map(
                |meaning| json!({ "description": meaning, "content": Self::text("text/plain") }),
            );
            self.paths[path] = json!({ "get": { "operationId": path[1..], "summary": about, "security": [], "responses": { "200": up, "503": down } } });
        }
        let failure = self.json::<Failure>();
        let responses = Value::from_iter(STATUSES.map(|(status, meaning)| {
            (
                status.to_string(),
                json!({ "description": meaning, "content": failure }),
            )
        }));
        json!({
            "openapi": "3.1.0",
            "info": { "title": "cronward", "version": env!("CARGO_PKG_VERSION"), "description": "The jobs of one host. Times are in RFC 3339." },
            "servers": [{ "url": if prefix.is_empty() { "/" } else { prefix } }],
            "paths": self.paths,
            "components": {
                "schemas": self.replies.take_definitions(true),
                "responses": responses,
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer", "description": "From `cronctl token create`." } },
            },
        })
    }
}
