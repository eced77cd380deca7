//! The coordinating process: it holds the lease, keeps the ledger in SQL, and steers tasks over HTTP.
//!
//! [`brain`] decides and [`store`] remembers. The rest carries effects out and serves the API.

mod api;
pub mod brain;
mod driver;
mod lake;
pub mod state;
pub mod store;
mod surveyor;
mod sweeper;
mod tables;
mod tenure;

use std::time::Duration;

pub use api::in_iceberg_terms;
use millrace_common::http::metric;
use millrace_common::storage::Storage;
use store::{Store, StoreError};
use tenure::Role;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub struct Config {
    pub store: Store,
    pub storage: Storage,
    /// Where workers and clients reach this supervisor.
    pub url: String,
    pub sweep_period: Duration,
    pub http: reqwest::Client,
}

pub struct Supervisor {
    config: Config,
    role: watch::Sender<Role>,
}

impl Supervisor {
    pub fn new(config: Config) -> Supervisor {
        Supervisor { config, role: watch::Sender::new(Role::Starting) }
    }

    pub fn routes(&self) -> axum::Router {
        api::routes(self.role.subscribe())
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let active = matches!(*self.role.borrow(), Role::Active(_));
        metric("millrace_supervisor_active", "gauge", "Whether this supervisor holds the lease.", active.into())
    }

    /// Competes for the lease and serves while it holds it. It outlasts any outage, and ends on `stop`
    /// or when the store can never be used.
    pub async fn run(&self, stop: CancellationToken) -> Result<(), StoreError> {
        tenure::run(&self.config, &self.role, &stop).await
    }
}
