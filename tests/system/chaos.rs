//! Random faults on real processes that fill a table and a mirror. `CHAOS_FAULTS` and `CHAOS_SEED` choose another run.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
#[ignore = "needs services: run tests/run"]
fn no_run_of_faults_loses_or_repeats_a_record() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, faults) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", 16));
    let ((kafka, mut broker), mut s3, mut postgres) = (Kafka::own(), S3::own(), Postgres::own());
    let mut millrace = Millrace::new();
    millrace.metadata = postgres.database();
    millrace.store_in(&s3);
    millrace.environment.push(("MILLRACE_SWEEP_PERIOD", "PT5S".into()));
    let (mut millrace, topic) = (millrace.with(2, 3), kafka.topic(4));
    let tuning =
        json!({"maxTotalRows": 700, "intermediateHandoffPeriod": "PT2S", "intermediatePersistPeriod": "PT0.5S"});
    millrace.submit(spec(&kafka, &topic, json!({"ioConfig": {"taskCount": 2, "replicas": 2}, "tuningConfig": tuning})));

    let copy = kafka.topic(4);
    let mut mirror = mirror_spec(&kafka, &topic, &kafka, &copy, 2);
    mirror["id"] = "copy".into();
    millrace.submit(mirror);

    let (mut random, mut done) = (fastrand::Rng::with_seed(seed), BTreeMap::<&str, u64>::new());
    let mut kinds = [["kill -9"; 5].as_slice(), &["SIGSTOP"; 3], &["SIGTERM", "Kafka", "PostgreSQL", "S3"]].concat();
    kafka.streaming(&topic, 4, || {
        for step in 0..faults as usize {
            if step % kinds.len() == 0 {
                random.shuffle(&mut kinds);
            }
            let (kind, most_millis) = (kinds[step % kinds.len()], random.choice([500, 3000, 13_000]).unwrap());
            let outage = Duration::from_millis(random.u64(..most_millis));
            let mut nodes: Vec<&mut Node> = millrace.supervisors.iter_mut().chain(&mut millrace.workers).collect();
            assert!(nodes.iter_mut().all(|node| node.is_alive()), "a process has ended by itself");
            let node = random.choice(nodes).unwrap();
            match kind {
                "kill -9" => node.kill(),
                "SIGSTOP" => node.signal("STOP"),
                "SIGTERM" => assert!(node.end("TERM").success()),
                "Kafka" => broker.process.kill(),
                "PostgreSQL" => postgres.crash(),
                _ => s3.own.as_mut().unwrap().process.kill(),
            }
            sleep(outage);
            match kind {
                "kill -9" | "SIGTERM" => node.restart(),
                "SIGSTOP" => node.signal("CONT"),
                "Kafka" => broker.start_again(),
                "PostgreSQL" => postgres.own.as_mut().unwrap().start_again(),
                _ => s3.own.as_mut().unwrap().start_again(),
            }
            *done.entry(kind).or_default() += 1;
            sleep(Duration::from_millis(random.u64(..2000)));
        }
    });

    let rows = assert_exactly_once(&millrace, &kafka, &[&topic]);
    until("health", || millrace.is_healthy());
    let repeats = repeats_of(&millrace, "copy", (&kafka, &topic), (&kafka, &copy));
    let (lake, segments) = (millrace.file(&millrace.storage).join("events"), millrace.segments().len());
    let uploads =
        || Millrace::files_under(&lake).into_iter().filter(|file| file.extension().is_some_and(|end| end == "parquet"));
    until("the sweeper to leave only what is committed", || uploads().count() == segments);
    println!(
        "seed {seed}: {done:?}; {rows} rows in {} commits, none lost or repeated; all mirrored, with {repeats} repeats",
        millrace.published().len()
    );
}
