//! While a service is away, millrace waits and says why. When it is back, millrace goes on by itself.

use std::fs;

use serde_json::{Value, json};

use super::replicated;
use crate::support::*;

#[test]
#[ignore = "needs services: run tests/run"]
fn kafka_the_object_store_and_the_database_each_go_away() {
    let ((kafka, mut broker), mut s3, mut postgres) = (Kafka::own(), S3::own(), Postgres::own());
    let mut millrace = Millrace::new();
    millrace.metadata = postgres.database();
    millrace.store_in(&s3);
    let (mut millrace, topic) = (millrace.with(1, 2), kafka.topic(2));
    millrace.submit(spec(&kafka, &topic, replicated()));
    let tasks = millrace.task_ids(2);

    s3.own.as_mut().unwrap().process.kill();
    kafka.send(&topic, 2, events(0..2000));
    millrace.await_error("waiting for the object store");
    s3.own.as_mut().unwrap().start_again();
    millrace.flush();
    until("health", || millrace.is_healthy());

    postgres.crash();
    kafka.send(&topic, 2, events(2000..4000));
    let names_the_store = |millrace: &Millrace| {
        let (status, refusal) = millrace.call("GET", SUPERVISORS, Value::Null);
        status == 503 && refusal.to_string().contains("SQL store")
    };
    until("the API to name the database", || names_the_store(&millrace));
    millrace.supervisors[0].kill();
    millrace.supervisors[0].restart();
    until("the same after a start without it", || names_the_store(&millrace));
    postgres.own.as_mut().unwrap().start_again();
    millrace.flush();

    broker.process.end("TERM");
    millrace.await_error(&format!("Kafka at {}", kafka.servers));
    broker.start_again();
    kafka.send(&topic, 2, events(4000..5000));
    assert_eq!(assert_exactly_once(&millrace, &kafka, &[&topic]), 5000);
    until("health", || millrace.is_healthy());
    assert_eq!((millrace.task_ids(2), millrace.list("rejects")), (tasks, vec![]));
}

#[test]
#[ignore = "needs services: run tests/run"]
fn a_disk_that_takes_no_writes_is_named_and_waited_out() {
    let (kafka, millrace) = (Kafka::shared(), Millrace::new().with(1, 1));
    let (topic, tasks) = (kafka.topic(1), millrace.workers[0].data_dir.join("tasks"));
    fs::remove_dir(&tasks).unwrap();
    fs::write(&tasks, "not a folder").unwrap();
    kafka.send(&topic, 1, events(0..1000));
    millrace.submit(spec(&kafka, &topic, json!({"tuningConfig": {"maxTotalRows": 300}})));
    millrace.await_error("waiting for the worker's disk");
    fs::remove_file(&tasks).unwrap();
    assert_eq!(assert_exactly_once(&millrace, &kafka, &[&topic]), 1000);
    until("health", || millrace.is_healthy());
}

#[test]
#[ignore = "needs services: run tests/run"]
fn a_pipeline_without_a_worker_says_so() {
    let (kafka, mut millrace) = (Kafka::shared(), Millrace::new().with(1, 0));
    millrace.submit(spec(&kafka, &kafka.topic(1), replicated()));
    millrace.await_error("start a worker");
    millrace.add_worker(&[]);
    until("health", || millrace.is_healthy());
    assert!(millrace.status()["warnings"][0].as_str().unwrap().contains("1 of 2 replicas"));
}

#[test]
#[ignore = "needs services: run tests/run"]
fn the_sweeper_deletes_only_what_can_never_be_committed() {
    let (kafka, millrace) = (Kafka::shared(), Millrace::standalone(&["--sweep-period", "PT1S"]));
    let topic = kafka.topic(1);
    kafka.send(&topic, 1, events(0..10));
    millrace.submit(spec(&kafka, &topic, json!({})));
    millrace.flush();

    let live = millrace.file(millrace.segments()[0]["uri"].as_str().unwrap());
    let uid = live.file_name().unwrap().to_str().unwrap().split('-').next().unwrap();
    let plant = |name: String| {
        fs::copy(&live, live.with_file_name(&name)).unwrap();
        live.with_file_name(name)
    };
    let attempt = "0000000000000000-0.parquet";
    let kept =
        [format!("{uid}-0-2-{attempt}"), format!("anotherstore-0-1-{attempt}"), "notes.parquet".into()].map(plant);
    let orphans = [format!("{uid}-0-1-{attempt}"), format!("{uid}-0-1-{attempt}#1")].map(plant);
    until("a sweep", || orphans.iter().all(|orphan| !orphan.exists()));
    assert!(kept.iter().all(|file| file.exists()));
    assert_eq!(assert_exactly_once(&millrace, &kafka, &[&topic]), 10);
}
