//! A sequence's way from Arrow batches to the object store.
//!
//! Each persist encodes a buffer once, into a local *run*: small Parquet files (*pieces*) end to end, one per time
//! chunk. Publishing copies the pieces' row groups into segments without decoding them.

mod encode;
mod runs;
mod scribe;
#[cfg(test)]
mod tests;
mod upload;

pub use runs::{Runs, write_atomically};
pub use scribe::{Job, Scribe};
pub use upload::Uploader;
