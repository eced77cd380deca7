//! The supervisor's routes. A standby redirects all of them to the active one.

mod control;
mod internal;
mod ledger;
mod paging;
mod rejects;
mod sampler;
mod specs;
mod status;
mod trace;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use millrace_common::http::{MAX_BODY_BYTES, MAX_INTERNAL_BODY_BYTES};
use millrace_common::protocol::{Refusal, routes};
use serde_json::Value;
use tokio::sync::watch;

use crate::driver::Active;
use crate::tenure::Role;

type Supervisor = Extension<Arc<Active>>;
type Reply<T = Json<Value>> = Result<T, Refusal>;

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
        .route("/moves", get(ledger::moves))
        .route("/source", get(ledger::source))
        .route("/rejects", get(rejects::list))
        .route("/trace", get(trace::trace));
    let internal = Router::new()
        .route(routes::HEARTBEAT, post(internal::heartbeat))
        .route(routes::CHECKPOINT, post(internal::checkpoint))
        .route(routes::COLUMNS, post(internal::columns))
        .route(routes::PUBLISH, post(internal::publish))
        .layer(DefaultBodyLimit::max(MAX_INTERNAL_BODY_BYTES));
    Router::new()
        .route("/druid/indexer/v1/supervisor", get(specs::list).post(specs::submit))
        .route("/druid/indexer/v1/supervisor/", get(specs::list).post(specs::submit))
        .route("/druid/indexer/v1/supervisor/{id}", get(specs::get))
        .nest("/druid/indexer/v1/supervisor/{id}", druid)
        .nest("/v1/pipelines/{id}", ours)
        .route("/v1/datasources/{name}/segments", get(ledger::segments))
        .route("/v1/datasources/{name}/columns", get(ledger::columns))
        .route("/druid/indexer/v1/sampler", post(sampler::sampler))
        .route("/v1/workers", get(status::workers))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .merge(internal)
        .route_layer(middleware::from_fn_with_state(role, only_when_active))
}

async fn only_when_active(State(role): State<watch::Receiver<Role>>, mut request: Request, next: Next) -> Response {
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
        Role::Away(reason) => Refusal::Unavailable(reason).into_response(),
    }
}
