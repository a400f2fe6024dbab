//! From a path, a query, headers and a body to a request's parameters. Its schema says what each is.

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::failure::Failure;
use super::server::PATIENCE;

/// The daemon takes a little more from a user.
const MAX_BODY: usize = 100 << 10;
/// Parameters that travel as headers, whichever request has them.
pub(super) const HEADERS: [(&str, &str); 1] = [("key", "Idempotency-Key")];
/// The ways to say which jobs or runs are meant. A path that says so leaves none of them open.
const SELECTORS: [&str; 6] = ["job", "jobs", "tags", "all", "run", "name"];

/// Where a route's parameters come from.
#[derive(Clone)]
pub(super) struct Sources {
    /// The parameter that the path's one placeholder gives, and whether that is a list or a number.
    pub in_path: Option<(&'static str, Value)>,
    pub in_headers: Vec<(&'static str, &'static str)>,
    /// The schema of the others.
    pub others: Value,
    pub has_body: bool,
}

pub(super) fn is_of_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || schema["type"][0] == name
}

impl Sources {
    /// `schema` has no references.
    pub fn new(method: &Method, bound: Option<&'static str>, mut schema: Value) -> Self {
        let in_path = bound.map(|field| (field, schema["properties"][field].clone()));
        let in_headers = Vec::from_iter(
            HEADERS
                .into_iter()
                .filter(|(field, _)| schema["properties"].get(field).is_some()),
        );
        let is_taken = |field: &str| {
            (bound.is_some() && SELECTORS.contains(&field))
                || in_headers.iter().any(|(taken, _)| *taken == field)
        };
        schema
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|fields| fields.retain(|field, _| !is_taken(field)));
        schema
            .get_mut("required")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|fields| {
                fields.retain(|field| !is_taken(field.as_str().unwrap_or_default()))
            });
        Self {
            in_path,
            in_headers,
            others: schema,
            has_body: [Method::POST, Method::PUT].contains(method),
        }
    }

    pub async fn gather(&self, request: Request) -> Result<Map<String, Value>, Failure> {
        let (mut head, content) = request.into_parts();
        let (mut found, mut fixed) = (Map::new(), Map::new());
        for (name, value) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        {
            if self.has_body {
                return Err(Failure::malformed(format!(
                    "`{name}` belongs in a JSON body, not in the query"
                )));
            }
            put(
                &mut found,
                &name,
                &value,
                &self.others["properties"][&*name],
            )?;
        }
        if let Some((field, schema)) = &self.in_path {
            let path = RawPathParams::from_request_parts(&mut head, &())
                .await
                .map_err(|error| Failure::malformed(error.body_text()))?;
            path.iter()
                .try_for_each(|(_, value)| put(&mut fixed, field, value, schema))?;
        }
        fixed.extend(self.in_headers.iter().filter_map(|(field, header)| {
            // As Latin-1, in which any bytes are text.
            let text = String::from_iter(
                head.headers
                    .get(*header)?
                    .as_bytes()
                    .iter()
                    .copied()
                    .map(char::from),
            );
            Some((field.to_string(), text.into()))
        }));
        if self.has_body {
            found = body(Request::from_parts(head, content)).await?;
        }

        if let Some(unknown) = found
            .keys()
            .find(|name| self.others["properties"].get(name).is_none())
        {
            return Err(Failure::malformed(format!(
                "there is no parameter `{unknown}` here"
            )));
        }
        found.extend(fixed);
        Ok(found)
    }
}

/// A list is given by repeating its name.
fn put(
    parameters: &mut Map<String, Value>,
    name: &str,
    text: &str,
    schema: &Value,
) -> Result<(), Failure> {
    let is_scalar = is_of_type(schema, "integer") || is_of_type(schema, "boolean");
    let value = text
        .parse::<Value>()
        .ok()
        .filter(|value| is_scalar && !value.is_null())
        .unwrap_or_else(|| text.into());
    match parameters.get_mut(name) {
        Some(Value::Array(items)) => items.push(value),
        Some(_) => return Err(Failure::malformed(format!("`{name}` is given twice"))),
        None => drop(parameters.insert(
            name.into(),
            if is_of_type(schema, "array") {
                json!([value])
            } else {
                value
            },
        )),
    }
    Ok(())
}

/// A JSON object, or nothing.
pub(super) async fn body(request: Request) -> Result<Map<String, Value>, Failure> {
    let read = tokio::time::timeout(
        PATIENCE,
        axum::body::to_bytes(request.into_body(), MAX_BODY),
    )
    .await;
    let bytes =
        read.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
    let bytes = bytes.map_err(|_| {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body can be at most {MAX_BODY} bytes long"),
        )
    })?;
    match bytes
        .strip_prefix(crate::text::BYTE_ORDER_MARK)
        .unwrap_or(&bytes)
    {
        [] => Ok(Map::new()),
        json => serde_json::from_slice(json)
            .map_err(|error| Failure::malformed(format!("the body is not a JSON object: {error}"))),
    }
}
