use std::time::Duration;

use super::*;
use crate::time::Granularity;

fn parts() -> Value {
    json!({
        "dataSchema": {
            "dataSource": "orders",
            "timestampSpec": {"column": "at"},
            "dimensionsSpec": {"dimensions": ["shop", {"type": "long", "name": "sku"}]},
            "granularitySpec": {"rollup": false}
        },
        "ioConfig": {
            "topic": "sales",
            "inputFormat": {"type": "json"},
            "consumerProperties": {"bootstrap.servers": "localhost:9092"}
        }
    })
}

/// The spec with the value at a path such as `ioConfig/replicas`.
fn with(path: &str, value: Value) -> Result<Submission, SpecError> {
    let mut parts = parts();
    *path.split('/').fold(&mut parts, |object, key| &mut object[key]) = value;
    Submission::parse(&json!({"type": "kafka", "spec": parts}))
}

#[test]
fn both_layouts_and_our_own_reply_give_the_same_spec() {
    let nested = Submission::parse(&json!({"type": "kafka", "spec": parts()})).unwrap();
    let mut flat = parts();
    flat["type"] = "kafka".into();
    for other in [flat, in_both_layouts(&nested.document, false)] {
        let other = Submission::parse(&other).unwrap();
        assert_eq!((&other.spec, &other.document, other.warnings), (&nested.spec, &nested.document, vec![]));
    }
    assert_eq!(nested.spec.id, "orders");
    assert_eq!(nested.spec.schema.segment_granularity, Granularity::DAY);
}

#[test]
fn druids_own_spelling_passes_without_a_warning() {
    let tuning = json!({
        "type": "kafka", "maxTotalRows": null, "maxRowsPerSegment": "1000", "maxBytesInMemory": 0,
        "intermediateHandoffPeriod": "P2147483647D", "indexSpec": {"bitmap": {}}, "maxParseExceptions": 2147483647
    });
    let Submission { spec, warnings, .. } = with("tuningConfig", tuning).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!((spec.tuning.max_rows_per_segment, spec.tuning.max_total_rows), (1000, 20_000_000));
    assert_eq!(spec.tuning.handoff_period, Duration::from_secs(60));

    for hour in [json!("HOUR"), json!({"type": "period", "period": "PT1H"}), json!({"type": "hour"})] {
        let spec = with("dataSchema/granularitySpec/segmentGranularity", hour).unwrap().spec;
        assert_eq!(spec.schema.segment_granularity.typical_micros(), 3_600_000_000);
    }
}

#[test]
fn a_misspelt_key_warns_with_the_nearest_name() {
    let warnings = with("tuningConfig/maxTotalRow", json!(5)).unwrap().warnings;
    assert_eq!(warnings, ["spec.tuningConfig.maxTotalRow is unknown and has no effect; did you mean maxTotalRows?"]);
}

#[test]
fn java_properties_are_translated_or_dropped() {
    let given = json!({"bootstrap.servers": ["a:1", "[::1]:2"], "fetch.max.wait.ms": 100, "max.poll.records": 5});
    let properties = with("ioConfig/consumerProperties", given).unwrap().spec.io.properties;
    assert_eq!(json!(properties), json!({"bootstrap.servers": "a:1,[::1]:2", "fetch.wait.max.ms": "100"}));
}

#[test]
fn each_refusal_names_its_field() {
    let many: Vec<String> = (0..=MAX_DIMENSIONS).map(|n| format!("d{n}")).collect();
    for (path, value, named) in [
        ("ioConfig/x", (0..120).fold(json!(1), |inner, _| json!([inner])), "nested over 100 levels"),
        ("ioConfig/topic", json!(null), "ioConfig.topic is missing"),
        ("ioConfig/topic", json!("a b"), "not a Kafka topic name"),
        ("ioConfig/topicPattern", json!("s.*"), "cannot be combined"),
        ("ioConfig/replicas", json!(0), "replicas must be a whole number from 1 to 16, not 0"),
        ("ioConfig/taskCount", json!(1.5), "taskCount must be a whole number"),
        ("ioConfig/taskDuration", json!("an hour"), "taskDuration must be an ISO 8601 period"),
        ("ioConfig/useEarliestOffset", json!("yes"), "useEarliestOffset must be true or false"),
        ("ioConfig/inputFormat/type", json!("orc"), "\"orc\" is not supported; use json"),
        ("ioConfig/inputFormat/flattenSpec/fields", json!(["a"]), "flattenSpec.fields is not supported"),
        ("ioConfig/consumerProperties", json!({}), "bootstrap.servers is missing"),
        ("ioConfig/consumerProperties/bootstrap.servers", json!("localhost"), "must be host:port"),
        ("ioConfig/consumerProperties/plugin.library.paths", json!("x"), "plugin.library.paths is not a supported"),
        ("tuningConfig/maxTotalRows", json!(-5), "maxTotalRows must be a whole number, 1 or more"),
        ("tuningConfig/intermediateHandoffPeriod", json!("PT0S"), "must be PT0.1S or longer"),
        ("dataSchema/dataSource", json!("../outside"), "dataSource \"../outside\" is not a valid name"),
        ("dataSchema/dimensionsSpec/dimensions", json!(["twice", "twice"]), "\"twice\" is listed twice"),
        ("dataSchema/dimensionsSpec/dimensions", json!([]), "schemaless ingestion is not supported"),
        ("dataSchema/dimensionsSpec/dimensions", json!(many), "list at most 5000"),
        ("dataSchema/dimensionsSpec/dimensions", json!([{"name": "j", "type": "json"}]), "dimensions[0].type"),
        ("dataSchema/timestampSpec/format", json!("dd/MM/yyyy"), "format \"dd/MM/yyyy\" is not supported"),
        ("dataSchema/metricsSpec", json!([{"type": "thetaSketch"}]), "thetaSketch"),
        ("dataSchema/transformSpec/filter", json!({"type": "javascript"}), "javascript"),
        ("dataSchema/granularitySpec/rollup", json!(null), "rollup defaults to true"),
        ("dataSchema/granularitySpec/queryGranularity", json!("year"), "coarser than segmentGranularity"),
        ("dataSchema/granularitySpec/queryGranularity", json!({"type": "period", "period": "PT0S"}), "than zero"),
    ] {
        let error = with(path, value).unwrap_err().to_string();
        assert!(error.contains(named), "{path}: {error}");
    }
}

#[test]
fn a_refused_property_is_not_quoted() {
    for name in ["sasl.jaas.config", "security.protocol", "fetch.min.bytes"] {
        let error = with(&format!("ioConfig/consumerProperties/{name}"), json!("hunter2")).unwrap_err().to_string();
        assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_pattern_matches_whole_names() {
    let topics = Topics::Pattern("sales_.*|orders".into());
    assert_eq!(["sales_eu", "orders", "old_sales_eu", "orders2"].map(topics.matcher()), [true, true, false, false]);
    assert!(whole_name_regex("a)|(b").is_err());
}

#[test]
fn a_client_can_be_made_from_the_extremes_of_every_number() {
    let names = [
        "fetch.min.bytes",
        "fetch.max.bytes",
        "max.partition.fetch.bytes",
        "fetch.max.wait.ms",
        "request.timeout.ms",
        "metadata.max.age.ms",
        "send.buffer.bytes",
        "receive.buffer.bytes",
    ];
    for (name, value) in names.into_iter().flat_map(|name| [(name, 0), (name, i32::MAX)]) {
        let mut properties =
            with(&format!("ioConfig/consumerProperties/{name}"), json!(value)).unwrap().spec.io.properties;
        properties.remove("bootstrap.servers");
        assert_eq!(crate::kafka::Client::new(&properties).err(), None, "{name}: {value}");
    }
}
