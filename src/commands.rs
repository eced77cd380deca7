//! The small client commands. Each makes a call and prints the reply, in words or as JSON.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_common::http::MAX_BODY_BYTES;
use millrace_common::offsets::Offsets;
use reqwest::Method;
use serde_json::Value;

use crate::cli::Server;
use crate::client::Client;

/// Prints a line. A reader that has gone, such as `head`, is no error.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn show(server: &Server, reply: &Value, in_words: impl FnOnce() -> String) {
    if server.json { say(format_args!("{reply:#}")) } else { say(in_words()) }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A file, or with `-` standard input.
pub fn read_spec(file: &Path) -> Result<Vec<u8>> {
    let cannot = || format!("cannot read {}", file.display());
    let input: Box<dyn Read> = if file == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).with_context(cannot)?)
    };
    let mut spec = Vec::new();
    input.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut spec).with_context(cannot)?;
    ensure!(spec.len() <= MAX_BODY_BYTES, "{} is too large; the limit is {} MiB", file.display(), MAX_BODY_BYTES >> 20);
    Ok(spec)
}

pub async fn submit(server: &Server, file: &Path) -> Result<()> {
    let (client, spec) = (Client::new(&server.url)?, read_spec(file)?);
    let reply: Value = client.send(client.druid(Method::POST, &[]).body(spec)).await?;
    entries(&reply["warnings"]).for_each(|warning| eprintln!("warning: {}", text(warning)));
    show(server, &reply, || format!("submitted {}", text(&reply["id"])));
    Ok(())
}

pub async fn status(server: &Server, id: Option<String>) -> Result<()> {
    let client = Client::new(&server.url)?;
    let ids = match &id {
        Some(id) => vec![id.clone()],
        None => client.send(client.druid(Method::GET, &[])).await?,
    };
    let mut statuses = Vec::<Value>::new();
    for id in &ids {
        statuses.push(client.send(client.druid(Method::GET, &[id, "status"])).await?);
    }
    let width = ids.iter().map(|id| id.chars().count()).max().unwrap_or(0).max(8);
    let mut lines = vec![format!("{:width$}  {:20}  {:>5}  {:>12}", "PIPELINE", "STATE", "TASKS", "LAG")];
    for (id, status) in ids.iter().zip(statuses.iter().map(|status| &status["payload"])) {
        let tasks = entries(&status["activeTasks"]).chain(entries(&status["publishingTasks"])).count();
        let lag = status["aggregateLag"].as_u64().map_or("unknown".to_owned(), |lag| lag.to_string());
        lines.push(format!("{id:width$}  {:20}  {tasks:5}  {lag:>12}", text(&status["state"])));
        let error = entries(&status["recentErrors"]).last().filter(|_| status["healthy"] == false);
        lines.extend(error.map(|error| format!("  error: {}", text(&error["message"]))));
        lines.extend(entries(&status["warnings"]).map(|warning| format!("  warning: {}", text(warning))));
    }
    show(server, &if id.is_some() { statuses.remove(0) } else { statuses.into() }, || lines.join("\n"));
    Ok(())
}

pub async fn flush(server: &Server, id: &str, seconds: u32) -> Result<()> {
    let client = Client::new(&server.url)?;
    let request = client.pipeline(Method::POST, id, &["flush"]).query(&[("timeout", seconds)]);
    let reply: Value = client.send(request.timeout(Duration::from_secs(u64::from(seconds) + 30))).await?;
    let committed: Offsets = serde_json::from_value(reply["committed"].clone())?;
    let line = |(partition, offset)| format!("{partition} is committed up to {offset}");
    show(server, &reply, || committed.iter().map(line).collect::<Vec<_>>().join("\n"));
    Ok(())
}

pub async fn trace(server: &Server, id: &str, topic: &str, partition: u32, offset: u64) -> Result<()> {
    let client = Client::new(&server.url)?;
    let request = client.pipeline(Method::GET, id, &["trace"]).query(&[("topic", topic)]);
    let reply: Value = client.send(request.query(&[("partition", u64::from(partition)), ("offset", offset)])).await?;
    let mut lines = vec![format!("{topic}/{partition} at offset {offset}: {}", text(&reply["fate"]))];
    if let Some(sequence) = reply.get("sequence") {
        let (number, group, time) = (&sequence["number"], &sequence["group"], text(&sequence["publishedAt"]));
        lines.push(format!("  sequence: {number} of group {group}, published at {time}"));
    }
    lines.extend(["file", "cause"].iter().filter_map(|key| Some(format!("  {key}: {}", reply[key].as_str()?))));
    show(server, &reply, || lines.join("\n"));
    Ok(())
}
