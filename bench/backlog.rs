//! What a backlog costs: `cargo bench --bench backlog`. It starts Apache Kafka, loads made-up Wikipedia edits, and times
//! `millrace standalone` beside two yardsticks that read the same topic in the same run. Linux only.
//!
//! `BENCH_ROWS` sets the size of the backlog and `BENCH_ROUNDS` the number of turns that each contender gets.
#![allow(clippy::unwrap_used)]

#[path = "../src/demo/edits.rs"]
mod edits;
#[allow(dead_code, unused_imports, reason = "the benchmark needs only a part of what the tests do")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::time::{Duration, Instant};

use millrace_common::kafka::{Client, Fetched, Record};
use millrace_common::offsets::Partition;
use serde_json::{Value, json};
use support::process::cpu_seconds;
use support::{Kafka, Millrace};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: i32 = 4;
const FIRST_MICROS: i64 = 1_700_000_000_000_000;

#[derive(Clone, Copy)]
struct Cost {
    cpu_seconds: f64,
    seconds: f64,
}

fn main() {
    let (rows, rounds) = (support::setting("BENCH_ROWS", 5_000_000), support::setting("BENCH_ROUNDS", 3));
    support::install();

    let ((kafka, _broker), mut edits, mut bytes) = (Kafka::own(), edits::Edits::new(1), 0);
    let topic = kafka.topic(PARTITIONS);
    let values = (0..rows).map(|n| edits.next(FIRST_MICROS + n * 1000).as_bytes().to_vec());
    kafka.send(&topic, PARTITIONS, values.inspect(|value| bytes += value.len() as i64));
    println!("{rows} records of {} bytes in {PARTITIONS} partitions, lz4; the median of {rounds} turns", bytes / rows);

    let (mut costs, mut peak_mib, mut stored) = ([const { Vec::new() }; 3], 0, 0);
    for _ in 0..rounds {
        let millrace = Millrace::standalone(&[]);
        costs[0].push(ingest(&millrace, &kafka, &topic));
        peak_mib = peak_mib.max(millrace.supervisors[0].peak_mib());
        let totals = "SELECT count(*), count(DISTINCT (__partition, __offset)), sum(added)::BIGINT FROM t";
        assert_eq!(millrace.sql(totals), json!([[rows, rows, edits.added]]), "DuckDB finds another table");
        stored = millrace.segments().iter().map(|segment| segment["bytes"].as_u64().unwrap()).sum();
        drop(millrace);
        costs[1].push(consume(&kafka, &topic, rows, |value| _ = black_box(value)));
        costs[2].push(consume(&kafka, &topic, rows, |value| {
            drop(black_box(serde_json::from_slice::<Value>(value).unwrap()))
        }));
    }

    let medians = costs.map(|mut turns| {
        turns.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
        turns[turns.len() / 2]
    });
    println!("{:42} {:>16} {:>10} {:>16}", "", "rows/CPU-second", "rows/s", "CPU vs millrace");
    let names = ["millrace: Kafka to committed Parquet", "fetching alone", "fetching and serde_json::Value, no output"];
    for (name, Cost { cpu_seconds, seconds }) in names.into_iter().zip(medians) {
        let (rows, ratio) = (rows as f64, cpu_seconds / medians[0].cpu_seconds);
        println!("{name:42} {:16.0} {:10.0} {ratio:16.2}", rows / cpu_seconds, rows / seconds);
    }
    println!("millrace: {peak_mib} MiB resident at most, {} MB of Parquet", stored / 1_000_000);
}

/// The CPU time is all that the process has used, start-up included.
fn ingest(millrace: &Millrace, kafka: &Kafka, topic: &str) -> Cost {
    let (mut spec, started) = (edits::spec("events", &kafka.servers, topic), Instant::now());
    spec["spec"]["tuningConfig"]["intermediateHandoffPeriod"] = "PT10S".into();
    millrace.submit(spec);
    millrace.flush();
    Cost { cpu_seconds: millrace.supervisors[0].cpu_seconds(), seconds: started.elapsed().as_secs_f64() }
}

/// Reads the topic in this process, through the same batch call as a worker.
fn consume(kafka: &Kafka, topic: &str, mut rows: i64, each: impl Fn(&[u8])) -> Cost {
    let own_cpu = || cpu_seconds(&std::fs::read_to_string("/proc/self/stat").unwrap());
    let (cpu_before, started) = (own_cpu(), Instant::now());
    let settings =
        [("bootstrap.servers", &*kafka.servers), ("fetch.queue.backoff.ms", "5"), ("queued.min.messages", "8192")];
    let client = Client::new(&settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into()).unwrap();
    client.assign(&(0..PARTITIONS).map(|number| (Partition::new(topic, number), 0)).collect()).unwrap();
    while rows > 0 {
        let batch = client.fetch(1000);
        if batch.is_empty() {
            std::thread::park_timeout(Duration::from_millis(100));
        }
        for record in batch.iter().filter(|message| message.kind() == Fetched::Record) {
            each(record.value().unwrap());
            rows -= 1;
        }
    }
    Cost { cpu_seconds: own_cpu() - cpu_before, seconds: started.elapsed().as_secs_f64() }
}
