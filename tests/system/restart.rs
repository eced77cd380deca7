//! Local work survives a restart.

use serde_json::{Value, json};

use crate::support::*;

/// 5,000 records are read and none is published.
fn backlog(millrace: &Millrace, reader: &Node, mut tuning: Value) -> String {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.send(&topic, 2, events(0..5000));
    tuning["intermediateHandoffPeriod"] = "PT1H".into();
    millrace.submit(spec(&kafka, &topic, json!({"tuningConfig": tuning})));
    until("the backlog to be read", || reader.records_read() == 5000);
    topic
}

fn read_again(millrace: &Millrace, reader: &Node, topic: &str) -> u64 {
    Kafka::shared().send(topic, 2, events(5000..5100));
    assert_eq!(assert_exactly_once(millrace, &Kafka::shared(), &[topic]), 5100);
    reader.records_read() - 100
}

fn local_files(worker: &Node, extension: &str) -> Vec<std::path::PathBuf> {
    let mut files = Millrace::files_under(&worker.data_dir);
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    files.sort();
    files
}

#[test]
#[ignore = "needs services: run tests/run"]
fn after_a_clean_stop_nothing_is_read_again_whatever_came_last() {
    // Rows in memory, a persist, a checkpoint.
    for tuning in [json!({}), json!({"maxRowsInMemory": 1000}), json!({"maxTotalRows": 2500})] {
        let mut millrace = Millrace::standalone(&[]);
        let topic = backlog(&millrace, &millrace.supervisors[0], tuning.clone());
        for signal in ["TERM", "INT"] {
            assert!(millrace.supervisors[0].end(signal).success());
            millrace.supervisors[0].restart();
            millrace.groups(1);
        }
        assert_eq!(read_again(&millrace, &millrace.supervisors[0], &topic), 0, "{tuning}");
    }
}

#[test]
#[ignore = "needs services: run tests/run"]
fn a_clean_stop_needs_no_supervisor_and_damage_costs_only_what_follows_it() {
    for (damaged_run, wanted) in [(None, 0), (Some(1), 3000)] {
        let mut millrace = Millrace::new().with(1, 1);
        let topic = backlog(&millrace, &millrace.workers[0], json!({"maxRowsInMemory": 2000}));
        millrace.supervisors[0].kill();
        assert!(millrace.workers[0].end("TERM").success());
        if let Some(run) = damaged_run {
            std::fs::write(&local_files(&millrace.workers[0], "run")[run], "rubbish").unwrap();
        }
        millrace.workers[0].restart();
        millrace.supervisors[0].restart();
        assert_eq!(read_again(&millrace, &millrace.workers[0], &topic), wanted);
    }
}

#[test]
#[ignore = "needs services: run tests/run"]
fn after_a_crash_only_what_followed_the_last_persist_is_read_again() {
    let mut millrace = Millrace::new().with(1, 1);
    let topic = backlog(&millrace, &millrace.workers[0], json!({"maxRowsInMemory": 2000}));
    until("two persists", || local_files(&millrace.workers[0], "manifest").len() == 2);
    millrace.workers[0].kill();
    millrace.workers[0].restart();
    assert_eq!(read_again(&millrace, &millrace.workers[0], &topic), 1000);
}

#[test]
#[ignore = "needs services: run tests/run"]
fn time_alone_persists() {
    let mut millrace = Millrace::new().with(1, 1);
    let topic = backlog(&millrace, &millrace.workers[0], json!({"intermediatePersistPeriod": "PT0.5S"}));
    let has_all = |path: &std::path::PathBuf| std::fs::read_to_string(path).unwrap().contains(r#""records":5000"#);
    until("a persist of everything", || local_files(&millrace.workers[0], "manifest").iter().any(has_all));
    millrace.workers[0].kill();
    millrace.workers[0].restart();
    assert_eq!(read_again(&millrace, &millrace.workers[0], &topic), 0);
}

#[test]
#[ignore = "needs services: run tests/run"]
fn a_lake_can_be_moved_but_not_left_behind() {
    let mut millrace = Millrace::new().with(1, 1);
    backlog(&millrace, &millrace.workers[0], json!({}));
    millrace.flush();
    assert!(millrace.supervisors.remove(0).end("TERM").success());
    let old = millrace.file(&millrace.storage);
    millrace.storage += "-moved";
    let flags = ["--listen", "127.0.0.1:0", "--metadata", &millrace.metadata, "--storage", &millrace.storage];
    let refused = millrace.binary().arg("supervisor").args(flags).output().unwrap();
    assert!(!refused.status.success() && String::from_utf8(refused.stderr).unwrap().contains("correct --storage"));

    std::fs::rename(old, millrace.file(&millrace.storage)).unwrap();
    assert!(millrace.with(1, 0).command(&["verify", "events"]).0);
}
