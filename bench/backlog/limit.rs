//! What no reader of the flat backlog can go below.

use std::hint::black_box;
use std::time::{Duration, Instant};

use millrace_common::kafka::{Client, Fetched, Record};
use millrace_common::offsets::Partition;

use crate::backlog::Backlog;
use crate::bench::Bench;
use crate::run::Run;
use crate::support::process::cpu_seconds;
use crate::{ingest, report};

pub fn measure(bench: &Bench) {
    let flat = bench.flat();
    let [millrace, fetching] = bench.medians([&|| ingest::standalone(flat), &|| fetch(flat)]);
    report::header(&["", "Rows per CPU-second", "Rows per second", "CPU beside millrace"]);
    for (name, run) in [("millrace", millrace), ("Fetching alone", fetching)] {
        let figures = [run.rows_per_cpu_second(), run.rows_per_second(), run.cpu_seconds / millrace.cpu_seconds];
        report::line(name, &figures.map(report::number));
    }
}

/// Reads the topic in this process, through the same batch call as a worker.
fn fetch(backlog: &Backlog) -> Run {
    let own_cpu = || cpu_seconds(&std::fs::read_to_string("/proc/self/stat").unwrap());
    let (cpu_before, started) = (own_cpu(), Instant::now());
    let settings = [
        ("bootstrap.servers", &*backlog.kafka.servers),
        ("fetch.queue.backoff.ms", "5"),
        ("queued.min.messages", "8192"),
    ];
    let client = Client::new(&settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into()).unwrap();
    client
        .assign(&(0..backlog.partitions).map(|number| (Partition::new(&*backlog.topic, number), 0)).collect())
        .unwrap();
    let mut unread = backlog.rows;
    while unread > 0 {
        let batch = client.fetch(1000);
        if batch.is_empty() {
            std::thread::park_timeout(Duration::from_millis(100));
        }
        for record in batch.iter().filter(|message| message.kind() == Fetched::Record) {
            black_box(record.value().unwrap());
            unread -= 1;
        }
    }
    let (cpu_seconds, seconds) = (own_cpu() - cpu_before, started.elapsed().as_secs_f64());
    Run { rows: backlog.rows as f64, cpu_seconds, seconds, ..Run::default() }
}
