//! What a second replica costs, and what checkpoints cost a pair.
//!
//! Each of two workers is pinned to a core of its own, so that a task has as much of the machine with a replica as
//! without.

use millrace_common::time::now;
use serde_json::{Value, json};

use crate::backlog::Backlog;
use crate::bench::Bench;
use crate::report::Target::{AtLeast, AtMost, Under};
use crate::run::{Run, median, quantile};
use crate::support::Millrace;
use crate::{ingest, report};

struct Turn {
    run: Run,
    /// Of the worker that led at first, and of the other.
    cpu_seconds: [f64; 2],
    records_read: [f64; 2],
    /// The sizes of the Parquet files in the store that the first leader has not published.
    other_uploads: Vec<u64>,
    pause_millis: Vec<f64>,
}

pub fn second_replica(bench: &Bench) {
    let flat = bench.flat();
    let [single, pair] = bench.turns([&|| turn(flat, 1, "PT10S"), &|| turn(flat, 2, "PT10S")]);
    report::header(&["", "CPU seconds", "Records read", "Rows per second"]);
    let tasks = [("One replica", &single, 0), ("The leader of two", &pair, 0), ("Its follower", &pair, 1)];
    for (name, turns, task) in tasks {
        let cpu_seconds = median(turns.iter().map(|turn| turn.cpu_seconds[task]));
        let read = median(turns.iter().map(|turn| turn.records_read[task]));
        let rate = median(turns.iter().map(|turn| turn.records_read[task] / turn.run.seconds));
        report::line(name, &[cpu_seconds, read, rate].map(report::number));
    }

    let cpu = median(pair.iter().map(|turn| turn.cpu_seconds[1] / turn.cpu_seconds[0]));
    let uploads: Vec<u64> = pair.iter().flat_map(|turn| turn.other_uploads.clone()).collect();
    report::targets(&[
        ("The follower's CPU, over the leader's", cpu, AtMost(1.0)),
        ("Files that the follower uploaded, in all turns", uploads.len() as f64, AtMost(0.0)),
        ("Their bytes", uploads.iter().sum::<u64>() as f64, AtMost(0.0)),
        ("Rows per second with two replicas, over those with one", rate(&pair) / rate(&single), AtLeast(0.9)),
    ]);
}

pub fn checkpoints(bench: &Bench) {
    let flat = bench.flat();
    let [rare, frequent] = bench.turns([&|| turn(flat, 2, "PT10S"), &|| turn(flat, 2, "PT1S")]);
    let pauses = |turns: &[Turn]| turns.iter().flat_map(|turn| turn.pause_millis.clone()).collect::<Vec<f64>>();
    report::header(&["A checkpoint", "Rows per second", "Checkpoints in all turns", "Median pause, ms", "Longest, ms"]);
    for (name, turns) in [("Every 10 s", &rare), ("Every second", &frequent)] {
        let figures = [rate(turns), pauses(turns).len() as f64, median(pauses(turns)), quantile(pauses(turns), 1.0)];
        report::line(name, &figures.map(report::number));
    }
    report::targets(&[
        ("Rows per second with one a second, over those with one in 10 s", rate(&frequent) / rate(&rare), AtLeast(0.9)),
        ("p99 of the ledger's `pauseMillis`, with one a second", quantile(pauses(&frequent), 0.99), Under(50.0)),
    ]);
}

fn rate(turns: &[Turn]) -> f64 {
    median(turns.iter().map(|turn| turn.run.rows_per_second()))
}

fn turn(backlog: &Backlog, replicas: usize, period: &str) -> Turn {
    let mut millrace = Millrace::new().with(1, 0);
    for core in ingest::cores().into_iter().cycle().take(2) {
        ingest::pin(&mut millrace, core);
        millrace.add_worker(&[]);
    }
    let mut spec = backlog.spec();
    spec["spec"]["ioConfig"]["replicas"] = replicas.into();
    spec["spec"]["tuningConfig"]["intermediateHandoffPeriod"] = period.into();
    // Any worker may merge files, which is not the work of a replica.
    spec["spec"]["tableConfig"] = json!({"compaction": false});

    let started = now().as_secs_f64();
    millrace.submit(spec);
    let (first, leader) = (millrace.replica(replicas, "leader").0, millrace.groups(replicas)[0]["leader"].take());
    let run = ingest::finish(&millrace, backlog, &["events".to_owned()], started);

    let workers = [first, 1 - first].map(|index| &millrace.workers[index]);
    let sequences = millrace.published();
    Turn {
        run,
        cpu_seconds: workers.map(|worker| worker.cpu_seconds()),
        records_read: workers.map(|worker| worker.records_read() as f64),
        other_uploads: other_uploads(&millrace, &sequences, &leader),
        pause_millis: sequences.iter().map(|sequence| sequence["pauseMillis"].as_f64().unwrap()).collect(),
    }
}

fn other_uploads(millrace: &Millrace, sequences: &[Value], leader: &Value) -> Vec<u64> {
    let mut stored = millrace.objects(".parquet");
    for sequence in sequences.iter().filter(|sequence| sequence["publishedBy"] == *leader) {
        for file in millrace.list(&format!("sequences/{}/files", sequence["id"])) {
            stored.retain(|path| !path.ends_with(file["path"].as_str().unwrap()));
        }
    }
    stored.iter().map(|file| file.metadata().unwrap().len()).collect()
}
