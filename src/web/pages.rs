//! The dashboard's files, which are part of the program.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::Shared;

macro_rules! embedded {
    ($($name:literal),+) => {
        [$((concat!("/", $name), include_str!(concat!("../../dashboard/", $name)))),+]
    };
}

pub(super) fn routes() -> Router<Shared> {
    let files = embedded!(
        "index.html",
        "style.css",
        "parts.css",
        "phone.css",
        "icon.svg",
        "app.js",
        "api.js",
        "dom.js",
        "parts.js",
        "charts.js",
        "output.js",
        "overview.js",
        "timeline.js",
        "job.js",
        "letters.js",
        "editor.js",
        "sign-in.js"
    );
    files
        .into_iter()
        .fold(Router::new(), |router, (path, text)| {
            let (path, kind) = match path.rsplit('.').next() {
                Some("html") => ("/", "text/html; charset=utf-8"),
                Some("css") => (path, "text/css; charset=utf-8"),
                Some("svg") => (path, "image/svg+xml"),
                _ => (path, "text/javascript; charset=utf-8"),
            };
            router.route(
                path,
                get(async move || ([(header::CONTENT_TYPE, kind)], text)),
            )
        })
}
