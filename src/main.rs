//! The `millrace` binary: it wires the supervisor and the worker into processes, and is their client.

mod allocator;
mod cli;
mod client;
mod commands;
mod demo;
mod rejects;
mod sample;
mod serve;
mod verify;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};
use millrace_common::access::Access;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

fn main() -> ExitCode {
    let Cli { command, log_level, allow_env, allow_dir } = Cli::parse();
    Access { variables: allow_env, folders: allow_dir }.grant();
    let is_server = matches!(command, Command::Standalone(_) | Command::Supervisor(_) | Command::Worker(_));
    start_logging(log_level.unwrap_or(if is_server { LevelFilter::INFO } else { LevelFilter::WARN }));
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // All that matters has been waited for. A call that hangs on a dead service must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(options) => demo::run(options).await,
        Command::Standalone(options) => serve::standalone(options).await,
        Command::Supervisor(options) => serve::supervisor(options).await,
        Command::Worker(options) => serve::worker(options).await,
        Command::Submit { file, server } => commands::submit(&server, &file).await,
        Command::Status { id, server } => commands::status(&server, id).await,
        Command::Flush { id, timeout, server } => commands::flush(&server, &id, timeout).await,
        Command::Trace { id, topic, partition, offset, server } => {
            commands::trace(&server, &id, &topic, partition, offset).await
        }
        Command::Sample(options) => sample::run(options).await,
        Command::Rejects(options) => rejects::run(options).await,
        Command::Verify(options) => verify::run(options).await,
    }
}

fn start_logging(level: LevelFilter) {
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::ERROR))
        .with_targets([("millrace", level), ("librdkafka", level)]);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines.with_target(false).log_internal_errors(false)).with(targets).init();
}
