//! How refusals and JSON travel over HTTP, on both ends of a call.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocol::{Plan, Refusal};

/// The largest body of an operator's call.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// The largest body of a call between processes.
pub const MAX_INTERNAL_BODY_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct ErrorBody {
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Arc<Plan>>,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, error, plan) = match self {
            Refusal::Invalid(error) => (StatusCode::BAD_REQUEST, error, None),
            Refusal::NotFound(error) => (StatusCode::NOT_FOUND, error, None),
            Refusal::Stale { message, plan } => (StatusCode::CONFLICT, message, plan),
            Refusal::Unavailable(error) => (StatusCode::SERVICE_UNAVAILABLE, error, None),
            Refusal::TimedOut(error) => (StatusCode::GATEWAY_TIMEOUT, error, None),
        };
        (status, Json(ErrorBody { error, plan })).into_response()
    }
}

/// Middleware that gives the framework's own errors (unknown route, bad query, large body) our JSON shape.
pub async fn errors_as_json(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let error = match parts.status {
        StatusCode::NOT_FOUND => format!("there is no route {}; docs/api.md lists them", uri.path()),
        StatusCode::METHOD_NOT_ALLOWED => format!("{} does not take {method}; see the Allow header", uri.path()),
        StatusCode::PAYLOAD_TOO_LARGE => format!("the body is too large; the limit is {} MiB", MAX_BODY_BYTES >> 20),
        _ => String::from_utf8_lossy(&to_bytes(body, 4096).await.unwrap_or_default()).into_owned(),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    Response::from_parts(parts, Body::from(serde_json::json!({ "error": error }).to_string()))
}

/// Reads a body whatever its content type says, since `curl -d` calls everything a form.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    if body.starts_with(b"\xFF\xFE") || body.starts_with(b"\xFE\xFF") {
        return Err(Refusal::Invalid("the body is UTF-16; save it as UTF-8".into()));
    }
    let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body);
    if body.trim_ascii().is_empty() {
        return Err(Refusal::Invalid("the body is empty; send JSON, as with curl -d @FILE".into()));
    }
    serde_json::from_slice(body)
        .map_err(|error| Refusal::Invalid(format!("the body is not the expected JSON: {error}")))
}

/// A client for calls between millrace's processes, which never go through a proxy.
pub fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(2)).tcp_nodelay(true).build()
}

/// Makes a call, and turns any failure into the refusal that it stands for.
pub async fn call<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Refusal> {
    read_reply(request.send().await.map_err(unavailable)?).await
}

pub fn unavailable(error: reqwest::Error) -> Refusal {
    Refusal::Unavailable(causes(&error))
}

pub async fn read_reply<T: DeserializeOwned>(response: reqwest::Response) -> Result<T, Refusal> {
    let status = response.status();
    if status.is_success() {
        return response.json().await.map_err(unavailable);
    }
    let url = response.url().clone();
    let Ok(ErrorBody { error, plan }) = response.json().await else {
        return Err(Refusal::Unavailable(format!("{url} answered {status}; is that a millrace process?")));
    };
    Err(match status {
        StatusCode::BAD_REQUEST => Refusal::Invalid(error),
        StatusCode::NOT_FOUND => Refusal::NotFound(error),
        StatusCode::CONFLICT => Refusal::Stale { message: error, plan },
        StatusCode::GATEWAY_TIMEOUT => Refusal::TimedOut(error),
        _ => Refusal::Unavailable(error),
    })
}

/// An error with all that led to it, on one line.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text.replace(char::is_control, " ")
}

/// One metric in Prometheus's text format.
pub fn metric(name: &str, kind: &str, help: &str, value: u64) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
}
