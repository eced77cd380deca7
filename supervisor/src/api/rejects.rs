//! Listing rejects. They live in the object store, and are read from there on each call.

use axum::extract::{Path, Query};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millrace_common::kafka::Header;
use millrace_common::protocol::{Content, Refusal};
use millrace_common::reader::{FileReader, ReadError};
use millrace_common::rejects::{self, Reject};
use serde_json::json;

use super::ledger::known;
use super::paging::{Page, Paging};
use super::{Reply, Supervisor};

/// The next reject to list: a sequence's revision, and a count within that sequence.
type Cursor = (u64, u64);

pub async fn list(supervisor: Supervisor, Path(id): Path<String>, Query(paging): Query<Paging>) -> Reply<Response> {
    known(&supervisor, &id).await?;
    let parse = |after: &str| {
        let (revision, index) = after.split_once(':')?;
        Some((revision.parse().ok()?, index.parse::<u64>().ok()?.checked_add(1)?))
    };
    let first = paging.cursor((0, 0), parse)?;
    paging.list(first, move |cursor, limit| page(supervisor.clone(), id.clone(), cursor, limit)).await
}

pub fn unreadable(error: ReadError) -> Refusal {
    Refusal::Unavailable(error.to_string())
}

/// The rest of the row group that the cursor points into.
async fn page(supervisor: Supervisor, id: String, (from, skip): Cursor, limit: u64) -> Page<Cursor> {
    let Some(revision) = supervisor.store.next_with_rejects(&id, from).await? else { return Ok((Vec::new(), None)) };
    let skip = if revision == from { skip } else { 0 };
    let mut first = 0;
    for file in supervisor.store.files_of(&id, revision).await?.iter().filter(|file| file.content == Content::Rejects) {
        if first + file.rows <= skip {
            first += file.rows;
            continue;
        }
        let reader = FileReader::open(&supervisor.storage, &file.path, file.bytes).await.map_err(unreadable)?;
        for (row_group, rows) in reader.row_groups().into_iter().enumerate() {
            if first + rows <= skip {
                first += rows;
                continue;
            }
            let columns = ["topic", "partition", "offset", "timestamp", "key", "value", "headers", "error", "stored"];
            let batches = reader.read(row_group, &columns).await.map_err(unreadable)?;
            let numbered = (first..).zip(batches.iter().filter_map(rejects::read).flatten());
            // Whole row groups would hold too much as JSON; single pages would read each one too often.
            let wanted = numbered.skip((skip - first) as usize).take(limit as usize * 40);
            let entries: Vec<_> = wanted.map(|(index, reject)| entry(revision, index, &reject)).collect();
            let next = skip + entries.len().max(1) as u64;
            return Ok((entries, Some((revision, next))));
        }
    }
    Ok((Vec::new(), Some((revision + 1, 0))))
}

fn entry(revision: u64, index: u64, reject: &Reject<'_>) -> serde_json::Value {
    let header = |(name, value): &Header<'_>| json!({"name": String::from_utf8_lossy(name), "valueBase64": value.map(|value| BASE64_STANDARD.encode(value))});
    json!({
        "id": format!("{revision}:{index}"),
        "topic": reject.topic,
        "partition": reject.partition,
        "offset": reject.offset,
        "error": reject.error,
        "stored": reject.stored,
        "timestamp": reject.timestamp_millis,
        "headers": reject.headers.iter().map(header).collect::<Vec<_>>(),
        "keyBase64": reject.key.map(|key| BASE64_STANDARD.encode(key)),
        "valueBase64": reject.value.map(|value| BASE64_STANDARD.encode(value)),
    })
}
