//! A pipeline's past and a table's files, as lists.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Response;
use millrace_common::offsets::Partition;
use millrace_common::protocol::Content;
use millrace_common::table::Column;
use millrace_common::time::iso;
use serde_json::{Value, json};

use super::paging::Paging;
use super::{Reply, Supervisor};
use crate::store::{FileEntry, MoveEntry, SequenceEntry};

pub async fn known(supervisor: &Supervisor, id: &str) -> Reply<()> {
    let id = id.to_owned();
    supervisor.inspect(move |brain| brain.even_terminated(&id).map(drop)).await
}

pub async fn sequences(
    supervisor: Supervisor,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Response> {
    known(&supervisor, &id).await?;
    let page = move |after, limit| {
        let (store, id) = (supervisor.store.clone(), id.clone());
        async move {
            let entries = store.sequences_after(&id, after, limit).await?;
            Ok((entries.iter().map(sequence).collect(), entries.last().map(|last| last.revision)))
        }
    };
    paging.list(paging.cursor(0, |after| after.parse().ok())?, page).await
}

pub fn sequence(entry: &SequenceEntry) -> Value {
    let counts = entry.counts;
    json!({
        "id": entry.revision,
        "group": entry.group,
        "number": entry.number,
        "specVersion": entry.spec_version,
        "state": entry.state,
        "reason": entry.reason,
        "start": entry.start,
        "end": entry.end,
        "records": counts.records,
        "stored": counts.stored,
        "rows": counts.rows,
        "merged": counts.merged,
        "rejected": counts.rejected,
        "coerced": counts.coerced,
        "dropped": counts.dropped,
        "bytes": counts.bytes,
        "pauseMillis": entry.pause_millis,
        "sealedAt": iso(entry.sealed_millis * 1000),
        "publishedAt": entry.published_millis.map(|millis| iso(millis * 1000)),
        "publishedBy": entry.published_by,
    })
}

pub async fn files(supervisor: Supervisor, Path((id, revision)): Path<(String, u64)>) -> Reply {
    known(&supervisor, &id).await?;
    Ok(Json(json!(supervisor.store.files_of(&id, revision).await?)))
}

pub async fn moves(supervisor: Supervisor, Path(id): Path<String>, Query(paging): Query<Paging>) -> Reply<Response> {
    known(&supervisor, &id).await?;
    let page = move |after, limit| {
        let (store, id) = (supervisor.store.clone(), id.clone());
        async move {
            let entries = store.moves_after(&id, &after, limit).await?;
            let next = entries.last().map(|last| (last.revision, last.moved.partition.clone()));
            Ok((entries.iter().map(moved).collect(), next))
        }
    };
    let parse = |after: &str| {
        let [revision, topic, number] = after.split(':').collect::<Vec<_>>()[..] else { return None };
        Some((revision.parse().ok()?, Partition::new(topic, number.parse().ok()?)))
    };
    paging.list(paging.cursor((0, Partition::new("", 0)), parse)?, page).await
}

pub fn moved(MoveEntry { revision, moved, millis }: &MoveEntry) -> Value {
    let Partition { topic, number } = &moved.partition;
    json!({
        "id": format!("{revision}:{topic}:{number}"),
        "revision": revision,
        "kind": moved.kind,
        "topic": topic,
        "partition": number,
        "from": moved.from,
        "to": moved.to,
        "cause": moved.cause,
        "at": iso(millis * 1000),
    })
}

/// What an auditor needs to find the data on both sides, and the offsets that the ledger must reach.
pub async fn source(supervisor: Supervisor, Path(id): Path<String>) -> Reply {
    let storage = supervisor.storage.url().to_owned();
    let describe = move |brain: &crate::brain::Brain| {
        let state = brain.even_terminated(&id)?.state();
        let sealed =
            state.groups.iter().flat_map(|(number, group)| group.sealed().iter().map(move |one| (number, one.number)));
        Ok(Json(json!({
            "revision": state.revision,
            "sealed": sealed.collect::<Vec<_>>(),
            "committed": state.committed,
            "identity": state.identity,
            "connection": state.spec().io.connection.if_harmless(),
            "storage": storage,
        })))
    };
    supervisor.inspect(describe).await
}

pub async fn columns(supervisor: Supervisor, Path(name): Path<String>) -> Reply {
    let entry = |Column { field_id, name, dimension }: &Column| json!({"id": field_id, "name": name, "type": dimension.kind, "field": dimension.name});
    Ok(Json(supervisor.store.columns(&name).await?.columns().iter().map(entry).collect()))
}

pub async fn segments(
    supervisor: Supervisor,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Response> {
    let page = move |after: String, limit| {
        let (supervisor, name) = (supervisor.clone(), name.clone());
        async move {
            let entries = supervisor.store.segments_after(&name, &after, limit).await?;
            let segment = |FileEntry { pipeline, revision, file }: &FileEntry| {
                let Content::Rows(chunk) = file.content else { return None };
                Some(json!({
                    "id": file.path,
                    "uri": supervisor.storage.uri(&file.path),
                    "rows": file.rows,
                    "bytes": file.bytes,
                    "interval": chunk.to_string(),
                    "checksum": file.checksum,
                    "pipeline": pipeline,
                    "sequence": revision,
                }))
            };
            Ok((entries.iter().filter_map(segment).collect(), entries.last().map(|last| last.file.path.clone())))
        }
    };
    paging.list(paging.cursor(String::new(), |after| Some(after.to_owned()))?, page).await
}
