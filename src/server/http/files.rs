//! The dashboard's files. They hold no data, so anyone may load them.

use axum::{Router, http::header, routing::get};

/// Nothing loads from elsewhere, no inline script runs, and no other page may frame this one.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    macro_rules! files {
        ($($kind:literal: $($name:literal)*;)*) => {
            [$($((concat!("/page/", $name), $kind, include_str!(concat!("page/", $name))),)*)*]
        };
    }
    let files = files! {
        "text/css": "base.css" "layout.css";
        "image/svg+xml": "icon.svg";
        "text/javascript": "api.js" "app.js" "chart.js" "dom.js" "letters.js" "limits.js"
            "queue.js" "scheduled.js" "words.js";
    };
    let index = ("/", "text/html", include_str!("page/index.html"));
    files.into_iter().chain([index]).fold(Router::new(), |routes, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get((headers, text)))
    })
}
