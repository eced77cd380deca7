//! Druid's routes for submitting, listing, suspending and terminating pipelines.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use millrace_common::http::parse_body;
use millrace_common::protocol::{Recipe, Refusal};
use millrace_common::spec::{Spec, SpecError, Submission, in_both_layouts, secrets};
use millrace_common::table::{Column, Dimension};
use millrace_rows::Blueprint;
use serde_json::{Value, json};

use super::{Reply, Supervisor, status};
use crate::brain::{Command, Pipeline};
use crate::state::{Definition, Mode};

/// A spec that this process can act on, with its masked secrets put back, and the columns that it declares.
pub async fn compile(supervisor: &Supervisor, given: Value) -> Reply<(Submission, Vec<Dimension>)> {
    let invalid = |error: SpecError| Refusal::Invalid(error.to_string());
    let names = [&given["id"], &given["spec"]["dataSchema"]["dataSource"], &given["dataSchema"]["dataSource"]];
    let id = names.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned();
    let stored = supervisor
        .inspect(move |brain| Ok(brain.even_terminated(&id).ok().map(|one| one.state().definition().document.clone())));
    let stored = stored.await?.unwrap_or_default();
    // It reads files and compiles patterns.
    let compile = move || {
        let mut submission =
            Submission::parse(&secrets::unmasked(given, &stored).map_err(invalid)?).map_err(invalid)?;
        let Spec { io, mirror, .. } = &submission.spec;
        for connection in mirror.iter().map(|mirror| &mirror.connection).chain([&io.connection]) {
            connection.properties().map_err(|error| Refusal::Invalid(error.0))?;
        }
        if mirror.is_some() {
            return Ok((submission, Vec::new()));
        }
        let Blueprint { declared, warnings, .. } = Blueprint::read(&submission.spec.schema).map_err(invalid)?;
        submission.warnings.extend(warnings);
        Ok((submission, declared))
    };
    tokio::task::spawn_blocking(compile).await.map_err(|error| Refusal::Unavailable(error.to_string()))?
}

pub async fn submit(supervisor: Supervisor, body: Bytes) -> Reply {
    let (Submission { spec, suspended, document, mut warnings }, declared) =
        compile(&supervisor, parse_body(&body)?).await?;
    let (id, schema) = (spec.id.clone(), &spec.schema);
    // Before any column is bound, so that a refused spec changes nothing.
    let wanted = spec.clone();
    supervisor
        .inspect(move |brain| brain.even_terminated(&wanted.id).map_or(Ok(()), |pipeline| pipeline.admits(&wanted)))
        .await?;

    let columns = supervisor.tables.bind(&schema.data_source, |table| table.bind(&declared)).await?;
    warnings.extend(columns.iter().filter_map(Column::renamed));
    let recipe = Arc::new(Recipe { spec, columns });
    let definition = Definition { document: Arc::new(document), recipe };
    let uid = format!("{:012x}", fastrand::u64(..1 << 48));
    supervisor.command(&id, Command::Submit { uid, definition, suspended }).await?;
    Ok(Json(json!({"id": id, "warnings": warnings})))
}

pub async fn list(supervisor: Supervisor, Query(flags): Query<HashMap<String, String>>) -> Reply {
    let flag = |name| flags.get(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    let (state, full, system) = (flag("state"), flag("full"), flag("system"));
    let entry = move |pipeline: &Pipeline| {
        if !(state || full || system) {
            return json!(pipeline.state().id);
        }
        let mut entry = status::summary(pipeline);
        if full {
            entry["spec"] = shown(pipeline);
        }
        if system {
            entry["type"] = pipeline.state().definition().document["type"].clone();
            entry["source"] = pipeline.state().spec().io.topics.to_string().into();
            entry["specString"] = shown(pipeline).to_string().into();
        }
        entry
    };
    supervisor.inspect(move |brain| Ok(Json(brain.pipelines().map(entry).collect()))).await
}

pub async fn get(supervisor: Supervisor, Path(id): Path<String>) -> Reply {
    supervisor.inspect(move |brain| Ok(Json(shown(brain.pipeline(&id)?)))).await
}

pub async fn suspend(supervisor: Supervisor, Path(id): Path<String>) -> Reply {
    supervisor.command(&id, Command::SetMode(Mode::Suspended)).await?;
    get(supervisor, Path(id)).await
}

pub async fn resume(supervisor: Supervisor, Path(id): Path<String>) -> Reply {
    supervisor.command(&id, Command::SetMode(Mode::Running)).await?;
    get(supervisor, Path(id)).await
}

pub async fn terminate(supervisor: Supervisor, Path(id): Path<String>) -> Reply {
    supervisor.command(&id, Command::SetMode(Mode::Terminated)).await?;
    Ok(Json(json!({"id": id})))
}

fn shown(pipeline: &Pipeline) -> Value {
    let state = pipeline.state();
    in_both_layouts(&state.definition().document, state.mode == Mode::Suspended)
}
