//! The built binary, as real processes on real services.

mod chaos;
mod chat;
mod commands;
mod failover;
mod iceberg;
mod ingest;
mod limits;
mod manual;
mod mirror;
mod offsets;
mod operating;
mod outages;
mod outside;
mod proof;
mod registry;
mod restart;
mod scaling;
mod schema;
mod secure;
mod security;
mod upkeep;

use serde_json::{Value, json};

/// Spec changes for two replicas that cut a sequence every 300 rows.
fn replicated() -> Value {
    json!({"ioConfig": {"replicas": 2}, "tuningConfig": {"maxTotalRows": 300}})
}
