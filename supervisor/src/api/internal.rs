//! The routes that workers call.

use std::sync::Arc;

use axum::Json;
use millrace_common::merge::{Merge, MergeReport};
use millrace_common::protocol::{
    CheckpointRequest, ColumnsReply, ColumnsRequest, Heartbeat, HeartbeatReply, Plan, PublishRequest, Reason,
};

use super::{Reply, Supervisor};
use crate::brain::Command;
use crate::lake::merges;

pub async fn heartbeat(supervisor: Supervisor, Json(heartbeat): Json<Arc<Heartbeat>>) -> Reply<Json<HeartbeatReply>> {
    supervisor.heartbeat(heartbeat).await.map(Json)
}

pub async fn checkpoint(
    supervisor: Supervisor,
    Json(request): Json<CheckpointRequest>,
) -> Reply<Json<Option<Arc<Plan>>>> {
    if request.reason == Reason::Operator {
        // An operator's end may lie past the last survey. If Kafka does not answer, that one has to do.
        let _ = supervisor.surveyor(&request.pipeline).await?.fresh().await;
    }
    supervisor.command(&request.pipeline.clone(), Command::Checkpoint(request)).await.map(Json)
}

pub async fn publish(
    supervisor: Supervisor,
    Json(request): Json<Box<PublishRequest>>,
) -> Reply<Json<Option<Arc<Plan>>>> {
    supervisor.command(&request.pipeline.clone(), Command::Publish(request)).await.map(Json)
}

pub async fn merge(supervisor: Supervisor, Json(report): Json<MergeReport>) -> Reply<Json<Option<Merge>>> {
    merges::answer(supervisor.0, report).await.map(Json)
}

pub async fn columns(supervisor: Supervisor, Json(request): Json<ColumnsRequest>) -> Reply<Json<ColumnsReply>> {
    let ColumnsRequest { data_source, found } = request;
    let bound = supervisor.tables.bind(&data_source, |table| table.discover(&found)).await?;
    let table = supervisor.tables.get(&data_source).await?;
    let known =
        table.columns().iter().filter(|_| found.is_empty()).map(|column| column.dimension.name.clone()).collect();
    Ok(Json(ColumnsReply { bound, known, full: table.is_full() }))
}
