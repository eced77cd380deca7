//! The supervisor's routes. A standby redirects all of them to the active one.

mod catalog;
mod control;
mod internal;
mod ledger;
mod paging;
mod rejects;
mod sampler;
mod segments;
mod specs;
mod status;
mod tables;
mod trace;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
pub use catalog::in_iceberg_terms;
use millrace_common::http::{MAX_BODY_BYTES, MAX_INTERNAL_BODY_BYTES};
use millrace_common::protocol::{Refusal, routes};
use serde_json::Value;
use tokio::sync::watch;

use crate::driver::Active;
use crate::tenure::Role;

type Supervisor = Extension<Arc<Active>>;
type Reply<T = Json<Value>> = Result<T, Refusal>;

/// A caller that has just seen the process come up need not be sent away.
const START_PATIENCE: Duration = Duration::from_secs(2);

/// Druid's query flags, such as `?full`.
struct Flags(HashMap<String, String>);

impl Flags {
    fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }
}

impl<S: Sync> FromRequestParts<S> for Flags {
    type Rejection = axum::extract::rejection::QueryRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Flags, Self::Rejection> {
        Query::try_from_uri(&parts.uri).map(|Query(flags)| Flags(flags))
    }
}

pub fn routes(role: watch::Receiver<Role>) -> Router {
    let druid = Router::new()
        .route("/status", get(status::status))
        .route("/health", get(status::health))
        .route("/suspend", post(specs::suspend))
        .route("/resume", post(specs::resume))
        .route("/terminate", post(specs::terminate))
        .route("/shutdown", post(specs::terminate))
        .route("/reset", post(control::reset))
        .route("/resetOffsets", post(control::reset_offsets));
    let ours = Router::new()
        .route("/flush", post(control::flush))
        .route("/offsets", get(status::offsets))
        .route("/groups", get(status::groups))
        .route("/groups/{group}/leader", post(control::lead))
        .route("/sequences", get(ledger::sequences))
        .route("/sequences/{sequence}/files", get(ledger::files))
        .route("/files", get(ledger::all_files))
        .route("/moves", get(ledger::moves))
        .route("/source", get(ledger::source))
        .route("/rejects", get(rejects::list))
        .route("/trace", get(trace::trace));
    let internal = Router::new()
        .route(routes::HEARTBEAT, post(internal::heartbeat))
        .route(routes::CHECKPOINT, post(internal::checkpoint))
        .route(routes::COLUMNS, post(internal::columns))
        .route(routes::MERGE, post(internal::merge))
        .route(routes::PUBLISH, post(internal::publish))
        .layer(DefaultBodyLimit::max(MAX_INTERNAL_BODY_BYTES));
    Router::new()
        .route("/druid/indexer/v1/supervisor", get(specs::list).post(specs::submit))
        .route("/druid/indexer/v1/supervisor/", get(specs::list).post(specs::submit))
        .route("/druid/indexer/v1/supervisor/{id}", get(specs::get))
        .nest("/druid/indexer/v1/supervisor/{id}", druid)
        .nest("/v1/pipelines/{id}", ours)
        .route("/v1/datasources", get(tables::list))
        .route("/v1/datasources/{name}", get(tables::get))
        .route("/v1/datasources/{name}/segments", get(tables::segments))
        .route("/v1/datasources/{name}/columns", get(tables::columns))
        .route("/v1/datasources/{name}/rebuild", post(tables::rebuild))
        .merge(segments::routes())
        .merge(catalog::routes())
        .route("/druid/indexer/v1/sampler", post(sampler::sampler))
        .route("/v1/workers", get(status::workers))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .merge(internal)
        .route_layer(middleware::from_fn_with_state(role, only_when_active))
}

async fn only_when_active(State(mut role): State<watch::Receiver<Role>>, mut request: Request, next: Next) -> Response {
    let _ = tokio::time::timeout(START_PATIENCE, role.wait_for(|role| !matches!(role, Role::Starting))).await;
    let role = role.borrow().clone();
    match role {
        Role::Active(active) => {
            request.extensions_mut().insert(active);
            next.run(request).await
        }
        Role::Standby(url) => {
            let uri = request.extensions().get::<axum::extract::OriginalUri>().map_or(request.uri(), |uri| &uri.0);
            let path = uri.path_and_query().map_or("/", |path| path.as_str());
            Redirect::temporary(&format!("{url}{path}")).into_response()
        }
        Role::Starting => Refusal::Unavailable("this supervisor is starting; retry".into()).into_response(),
        Role::Away(reason) => Refusal::Unavailable(reason).into_response(),
    }
}
