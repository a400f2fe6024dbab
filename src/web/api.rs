//! The paths of the API. Each is a request; its parameters, reply and description come from its type.

use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::openapi::{Description, Operation};
use super::session::Token;
use super::streams::{self, Following};
use super::{Shared, daemon};
use crate::config::Web;
use crate::protocol::{self as socket, Tokens};
use crate::requests::{self, AwaitRun, CreateJob, Health, Next, OneRun, Output, Request, Why};

struct Api {
    router: Router<Shared>,
    description: Description,
}

/// `line` is such as `POST /v1/jobs/{name}/pause jobs`: the last word is the parameter that the path gives.
fn operation(id: &'static str, line: &'static str) -> Operation {
    let mut words = line.split(' ');
    let (method, path) = words
        .next()
        .and_then(|method| method.parse().ok())
        .zip(words.next())
        .expect("a route has a method and a path");
    Operation {
        id,
        method,
        path,
        bound: words.next(),
        tokens: &[],
        statuses: &[200],
    }
}

pub(super) fn routes(settings: &Web) -> Router<Shared> {
    let mut api = Api {
        router: Router::new(),
        description: Description::default(),
    };
    api.add::<socket::Status>("status", "GET /v1/status");
    api.add::<socket::Whoami>("whoami", "GET /v1/whoami");
    api.add::<socket::Fleet>("fleet", "GET /v1/fleet");
    api.add::<socket::List>("listJobs", "GET /v1/jobs");
    api.add_with::<CreateJob>("createJob", "POST /v1/jobs", &[201], |_| 0);
    api.add::<socket::Show>("showJob", "GET /v1/jobs/{name} job");
    api.add::<socket::Add>("storeJob", "PUT /v1/jobs/{name} name");
    api.add::<socket::Remove>("removeJob", "DELETE /v1/jobs/{name} name");
    api.add_with::<socket::Trigger>(
        "triggerJob",
        "POST /v1/jobs/{name}/trigger job",
        &[202],
        |_| 0,
    );
    api.add::<socket::Pause>("pauseJob", "POST /v1/jobs/{name}/pause jobs");
    api.add::<socket::Resume>("resumeJob", "POST /v1/jobs/{name}/resume jobs");
    api.add::<socket::Skip>("skipJob", "POST /v1/jobs/{name}/skip jobs");
    api.add::<socket::Cancel>("cancelJob", "POST /v1/jobs/{name}/cancel jobs");
    api.add::<socket::Reset>("resetBreaker", "POST /v1/jobs/{name}/reset jobs");
    api.add_with::<Health>(
        "jobHealth",
        "GET /v1/jobs/{name}/health job",
        &[200, 503],
        |reply| usize::from(!reply.healthy),
    );
    api.add::<Why>("why", "GET /v1/jobs/{name}/why job");
    api.add::<socket::History>("listJobRuns", "GET /v1/jobs/{name}/runs jobs");
    api.add::<Output>("jobLogs", "GET /v1/jobs/{name}/logs job");
    api.add::<socket::Pause>("pause", "POST /v1/pause");
    api.add::<socket::Resume>("resume", "POST /v1/resume");

    api.add::<socket::History>("listRuns", "GET /v1/runs");
    api.add::<OneRun>("showRun", "GET /v1/runs/{id} run");
    api.add::<Output>("runLogs", "GET /v1/runs/{id}/logs run");
    api.add::<socket::Cancel>("cancelRun", "POST /v1/runs/{id}/cancel run");
    api.add_with::<socket::Replay>("replayRun", "POST /v1/runs/{id}/replay run", &[202], |_| 0);
    api.add::<socket::DeadLetters>("listDeadLetters", "GET /v1/dead-letters");
    api.add::<socket::Dismiss>("dismissDeadLetter", "DELETE /v1/dead-letters/{id} run");
    api.add::<socket::Changes>("listChanges", "GET /v1/changes");

    api.add::<socket::Calendars>("listCalendars", "GET /v1/calendars");
    api.add::<socket::AddCalendar>("storeCalendar", "PUT /v1/calendars/{name} name");
    api.add::<socket::RemoveCalendar>("removeCalendar", "DELETE /v1/calendars/{name} name");
    api.add::<socket::Forecast>("forecast", "GET /v1/forecast");
    api.add::<socket::Timeline>("timeline", "GET /v1/timeline");
    api.add::<Next>("next", "GET /v1/next");
    api.add::<socket::Reload>("reload", "POST /v1/reload");
    api.add::<socket::TestAlert>("testAlert", "POST /v1/alerts/{name}/test name");

    let (of_events, of_logs) = (
        &[<socket::Events as socket::Method>::TOKENS],
        Output::TOKENS,
    );
    api.stream(
        Operation {
            tokens: of_events,
            ..operation("events", "GET /v1/events")
        },
        streams::events,
    );
    api.stream::<Following, _>(
        Operation {
            tokens: of_logs,
            ..operation("followRun", "GET /v1/runs/{id}/output run")
        },
        streams::output,
    );
    api.route(
        operation("awaitRun", "GET /v1/runs/{id}/wait run").of::<AwaitRun>(),
        Description::json::<<AwaitRun as Request>::Reply>,
        async |site, token, request: AwaitRun| {
            Ok(
                Json(
                    daemon::call(site, Some(token), true, |client| request.perform(client)).await?,
                )
                .into_response(),
            )
        },
    );
    api.route(
        operation("metrics", "GET /metrics").of::<socket::Metrics>(),
        |_| Description::text("text/plain"),
        async |site, token, request: socket::Metrics| {
            let text = daemon::call(site, Some(token), false, |client| request.perform(client))
                .await?
                .text;
            Ok((
                [(
                    header::CONTENT_TYPE,
                    "text/plain; version=0.0.4; charset=utf-8",
                )],
                text,
            )
                .into_response())
        },
    );

    let Api {
        router,
        description,
    } = api;
    let document = Json(Arc::new(description.finish(settings.prefix())));
    let serve = get(async move || document.clone());
    router
        .route("/v1/openapi.json", serve.clone())
        .route("/openapi.json", serve)
        .route("/health", get(async || "up\n"))
        .route("/ready", get(ready))
}

async fn ready(State(site): State<Shared>) -> (StatusCode, &'static str) {
    match daemon::call(site, None, false, |client| client.call(&socket::Whoami {})).await {
        Ok(_) => (StatusCode::OK, "up\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "down\n"),
    }
}

impl Operation {
    fn of<R: Request>(self) -> Self {
        debug_assert!(!R::TOKENS.contains(&Tokens::None));
        Self {
            tokens: R::TOKENS,
            ..self
        }
    }
}

impl Api {
    fn add<R: Request>(&mut self, id: &'static str, line: &'static str) {
        self.add_with::<R>(id, line, &[200], |_| 0);
    }

    /// `choose` says which of `statuses` a reply gets.
    fn add_with<R: Request>(
        &mut self,
        id: &'static str,
        line: &'static str,
        statuses: &'static [u16],
        choose: fn(&R::Reply) -> usize,
    ) {
        let answer = move |request: R, client: &mut socket::Client| {
            let reply = request.perform(client)?;
            Ok((
                StatusCode::from_u16(statuses[choose(&reply)]).unwrap_or_default(),
                Json(reply),
            )
                .into_response())
        };
        let handle = move |site, token, request: R| {
            daemon::call(site, Some(token), false, move |client| {
                answer(request, client)
            })
        };
        self.route(
            Operation {
                statuses,
                ..operation(id, line).of::<R>()
            },
            Description::json::<R::Reply>,
            handle,
        );
    }

    fn stream<
        P: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<Response, Failure>> + Send + 'static,
    >(
        &mut self,
        operation: Operation,
        handle: fn(Shared, String, P) -> F,
    ) {
        self.route(
            operation,
            |_| Description::text("text/event-stream"),
            handle,
        );
    }

    fn route<P, F>(
        &mut self,
        operation: Operation,
        content: fn(&mut Description) -> serde_json::Value,
        handle: impl FnOnce(Shared, String, P) -> F + Copy + Send + Sync + 'static,
    ) where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<Response, Failure>> + Send + 'static,
    {
        let content = content(&mut self.description);
        let sources = Arc::new(self.description.add::<P>(&operation, &content));
        let handler = move |State(site): State<Shared>,
                            Token(token): Token,
                            request: HttpRequest| async move {
            let parameters =
                requests::parse(sources.gather(request).await?).map_err(Failure::malformed)?;
            handle(site, token, parameters).await
        };
        let method = MethodFilter::try_from(Method::clone(&operation.method))
            .expect("the method is a usual one");
        self.router = std::mem::take(&mut self.router).route(operation.path, on(method, handler));
    }
}
