//! What the supervisor and the workers share: the vocabulary of the protocol, the parsed spec,
//! and the edges that both touch (Kafka, the object store, HTTP errors).

pub mod access;
pub mod decimal;
pub mod http;
pub mod kafka;
pub mod kinds;
pub mod merge;
pub mod metrics;
pub mod names;
pub mod offsets;
pub mod positions;
pub mod protocol;
pub mod reader;
pub mod rejects;
pub mod routes;
pub mod row_stats;
pub mod spec;
pub mod statistics;
pub mod storage;
pub mod table;
pub mod time;
