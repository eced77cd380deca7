//! The case that starts a storm of checkpoints in Druid: a replica cannot reach a sealed end in one partition, while
//! the others go on filling. Here that partition's broker freezes just when the leader is behind its follower.

use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use millrace_common::time::now;
use serde_json::{Value, json};

use crate::backlog::Backlog;
use crate::bench::Bench;
use crate::chart::{self, Sample};
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{Kafka, Millrace, Own, call};
use crate::workload::Workload;
use crate::{ingest, report};

/// Of each partition. The last is the one that lags.
const BROKERS: [&[i32]; 4] = [&[1], &[1], &[1], &[2]];
const SECONDS: i64 = 40;
const FROZEN_SECONDS: [f64; 2] = [10.0, 22.0];
/// Too short for the supervisor to take the leader for dead.
const LEADER_STALL: Duration = Duration::from_millis(700);

pub fn measure(bench: &Bench) {
    let (kafka, [_first, mut second, _third]) = Kafka::own_three();
    let (rows, partitions) = (bench.rows / 10, BROKERS.len() as i32);
    let backlog = Backlog::expect(&kafka, kafka.topic_on(&BROKERS), Workload::flat(), rows, partitions);
    let (mut millrace, mut spec, limit) = (Millrace::new().with(1, 2), backlog.spec(), rows / 20);
    spec["spec"]["ioConfig"]["replicas"] = 2.into();
    spec["spec"]["tuningConfig"] = json!({"maxTotalRows": limit, "intermediateHandoffPeriod": "PT1H"});
    millrace.submit(spec);
    let (leader, chat) = millrace.replica(2, "leader");

    let (sent, started, started_at) = (AtomicI64::new(0), Instant::now(), now().as_secs_f64());
    let samples = std::thread::scope(|scope| {
        let producer = scope.spawn(|| produce(&backlog, started, &sent));
        scope.spawn(|| disturb(&mut millrace, leader, &mut second));
        let sample = || {
            sleep(Duration::from_millis(200));
            let lags = lags(&chat, &sent);
            (!producer.is_finished()).then(|| Sample { seconds: started.elapsed().as_secs_f64(), lags })
        };
        std::iter::from_fn(sample).collect::<Vec<_>>()
    });
    millrace.flush();
    ingest::check(&millrace, &backlog, "events");

    let sequences = millrace.published();
    let sealed: Vec<f64> = sequences.iter().map(|one| ingest::moment(&one["sealedAt"]) - started_at).collect();
    chart::lag(&samples, &sealed, FROZEN_SECONDS);
    println!("\n{} rows in {SECONDS} s, with a `maxTotalRows` of {}.", report::count(rows), report::count(limit));
    assert_no_storm(&sequences, rows, limit);
}

/// Each cut for rows holds at least the limit, and the only other one is the flush.
fn assert_no_storm(sequences: &[Value], rows: i64, limit: i64) {
    let cuts = sequences.iter().filter(|sequence| sequence["reason"] == "rows");
    let (smallest, bound) = (cuts.map(|cut| cut["rows"].as_i64().unwrap()).min().unwrap(), rows / limit + 1);
    report::targets(&[
        ("Checkpoints, with the last flush", sequences.len() as f64, AtMost(bound as f64)),
        ("Rows in the smallest cut for rows", smallest as f64, AtLeast(limit as f64)),
    ]);
    assert!(sequences.len() as i64 <= bound && smallest >= limit, "a storm of checkpoints");
}

fn produce(backlog: &Backlog, started: Instant, sent: &AtomicI64) {
    let paced = backlog.records().inspect(|_| {
        let share = sent.fetch_add(1, Ordering::Relaxed) as f64 / backlog.rows as f64;
        sleep(Duration::from_secs_f64(share * SECONDS as f64).saturating_sub(started.elapsed()));
    });
    // The frozen broker's records wait in the producer, and must not hold up the others.
    let room = [("queue.buffering.max.messages", "0"), ("compression.type", "lz4")];
    Kafka::send_with(&backlog.kafka.producer(&room), &backlog.topic, backlog.partitions, paced);
}

fn disturb(millrace: &mut Millrace, leader: usize, broker: &mut Own) {
    let [from, until] = FROZEN_SECONDS.map(Duration::from_secs_f64);
    sleep(from - LEADER_STALL);
    millrace.workers[leader].signal("STOP");
    sleep(LEADER_STALL);
    broker.process.signal("STOP");
    millrace.workers[leader].signal("CONT");
    sleep(until - from);
    broker.process.signal("CONT");
}

/// For each partition, the records that the producer has been given and a task has not read.
fn lags(chat: &str, sent: &AtomicI64) -> Vec<f64> {
    let (status, position) = call("GET", &format!("{chat}/offsets/current"), Value::Null);
    assert_eq!(status, 200, "{position}");
    let each = sent.load(Ordering::Relaxed) / BROKERS.len() as i64;
    (0..BROKERS.len()).map(|number| (each - position[number.to_string()].as_i64().unwrap()).max(0) as f64).collect()
}
