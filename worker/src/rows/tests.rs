use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use millrace_common::kafka::OwnedRecord;
use millrace_common::protocol::{Content, Counts};
use millrace_common::spec::Submission;
use millrace_common::{rejects, table};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

const TIME: i64 = 1_700_000_000_000;

/// The dimensions are `s`, `l`, `f` and `d`, of the types that begin with those letters.
pub fn recipe(change: impl FnOnce(&mut Value)) -> Arc<Recipe> {
    let typed = ["string", "long", "float", "double"].map(|kind| json!({"name": &kind[..1], "type": kind}));
    let mut spec = json!({
        "type": "kafka",
        "dataSchema": {
            "dataSource": "t", "timestampSpec": {"column": "t"},
            "dimensionsSpec": {"dimensions": typed}, "granularitySpec": {"rollup": false}
        },
        "ioConfig": {"topic": "t", "inputFormat": {"type": "json"}, "consumerProperties": {"bootstrap.servers": "a:1"}}
    });
    change(&mut spec);
    let spec = Submission::parse(&spec).unwrap().spec;
    Arc::new(Recipe { columns: table::bind(&mut Vec::new(), &spec.schema.dimensions), spec })
}

/// The records get the offsets 0, 1, 2… and the Kafka timestamp `TIME`.
pub fn buffer_of(recipe: Arc<Recipe>, values: &[impl AsRef<[u8]>]) -> (Buffer, Tally) {
    let (mut decoder, mut buffer, mut tally) = (Decoder::new(recipe.clone()), Buffer::new(recipe), Tally::default());
    for (offset, value) in (0..).zip(values) {
        let record = OwnedRecord {
            offset,
            value: Some(value.as_ref().into()),
            timestamp_millis: Some(TIME),
            ..Default::default()
        };
        decoder.decode(&Partition::new("t", 0), &record, &mut buffer, &mut tally);
    }
    assert!(tally.counts.add_up(), "{tally:?}");
    (buffer, tally)
}

#[derive(Default)]
struct Decoded {
    /// Each as `[microseconds, s, l, f, d]`.
    rows: Vec<Value>,
    causes: Vec<String>,
    counts: Counts,
}

fn cell(batch: &RecordBatch, column: usize, row: usize) -> Value {
    let array = batch.column(column);
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Dictionary(..) => {
            let coded = array.as_any_dictionary();
            coded.values().as_string::<i32>().value(coded.normalized_keys()[row]).into()
        }
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float32 => array.as_primitive::<Float32Type>().value(row).to_string().into(),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).to_string().into(),
        _ => array.as_primitive::<TimestampMicrosecondType>().value(row).into(),
    }
}

fn decode_with(recipe: Arc<Recipe>, values: &[impl AsRef<[u8]>]) -> Decoded {
    let (buffer, tally) = buffer_of(recipe, values);
    let mut decoded = Decoded { counts: tally.counts, ..Decoded::default() };
    for (content, batch) in &buffer.finish().collect::<Vec<_>>() {
        match content {
            Content::Rows(_) => decoded
                .rows
                .extend((0..batch.num_rows()).map(|row| (0..5).map(|at| cell(batch, at, row)).collect::<Value>())),
            _ => decoded.causes.extend(rejects::read(batch).unwrap().map(|reject| reject.error.to_owned())),
        }
    }
    decoded
}

fn decode(values: &[impl AsRef<[u8]>]) -> Decoded {
    decode_with(recipe(|_| {}), values)
}

#[test]
fn values_are_coerced_and_a_loss_is_never_silent() {
    // The dimension, its JSON, the cell (floats as text), and whether the record is also a reject.
    for (name, value, wanted, lossy) in [
        ("l", "12", json!(12), false),
        ("l", r#""12""#, json!(12), false),
        ("l", r#""1e2""#, json!(100), false),
        ("l", "-9223372036854775808", json!(i64::MIN), false),
        ("l", "9007199254740993.0", json!(9_007_199_254_740_993_i64), false),
        ("l", "true", json!(1), false),
        ("l", "12.5", json!(12), true),
        ("l", r#""12.5""#, json!(null), true),
        ("l", "9223372036854775808", json!(null), true),
        ("l", r#""1,200""#, json!(null), true),
        ("l", r#""""#, json!(null), true),
        ("l", "[1]", json!(null), true),
        ("d", r#""12.5""#, json!("12.5"), false),
        ("d", r#""NaN""#, json!("NaN"), false),
        ("d", r#""inf""#, json!(null), true),
        ("d", "1e999", json!(null), true),
        ("d", "true", json!(null), true),
        ("f", "0.1", json!("0.1"), false),
        ("f", "1e39", json!(null), true),
        ("s", "12.50", json!("12.50"), false),
        ("s", "false", json!("false"), false),
        ("s", r#"[1, {"a": "]"}]"#, json!(r#"[1, {"a": "]"}]"#), false),
        ("s", r#""\ud83d\ude00\u0000\n\/é""#, json!("😀\0\n/é"), false),
        ("s", r#""cut \ud83d\u0041""#, json!("cut \u{FFFD}A"), true),
        ("s", r#""first", "\u0073": "last""#, json!("last"), false),
    ] {
        let decoded = decode(&[format!(r#"{{"t": {TIME}, "{name}": {value}}}"#)]);
        assert_eq!(decoded.rows[0][1 + "slfd".find(name).unwrap()], wanted, "{name}: {value}");
        assert_eq!((decoded.causes.len(), decoded.counts.coerced), (lossy.into(), lossy.into()), "{name}: {value}");
    }
}

#[test]
fn a_bad_record_costs_only_itself_and_its_cause_quotes_it() {
    let (good, deep) =
        (format!(r#"{{"t":{TIME},"s":"good"}}"#), format!(r#"{{"t":{TIME},"x":{}"#, "[".repeat(100_000)));
    let (half_good, huge) = (format!(r#"{good} {{"t":"never"}}"#), vec![b' '; MAX_RECORD_BYTES + 1]);
    for (bad, cause) in [
        (&b"not json"[..], r#"at byte 0, expected { but found "not json""#),
        (b"", "found its end"),
        (br#"{"t":1700000000000,"s":"cut sho"#, "expected a closing quote"),
        (br#"{"s":"no time"}"#, r#"the timestamp "t" is missing"#),
        (br#"{"t":"yesterday","s":"x"}"#, r#""yesterday" is not an ISO 8601 time"#),
        (br#"{"t":true}"#, "neither text nor a number"),
        (b"{\"t\":1700000000000,\"s\":\"\xff\"}", "not UTF-8: byte 24 is 0xff"),
        (deep.as_bytes(), "at most 256 levels"),
        (half_good.as_bytes(), "never"),
        (&huge, "the limit is"),
    ] {
        let decoded = decode(&[good.as_bytes(), bad, good.as_bytes()]);
        assert_eq!(decoded.rows, vec![json!([TIME * 1000, "good", null, null, null]); 2]);
        assert!(decoded.causes.len() == 1 && decoded.causes[0].contains(cause), "{:?}", decoded.causes);
    }
}

#[test]
fn a_record_may_hold_several_objects() {
    let object = |n| format!("{{\r\n  \"t\" : {TIME},\r\n  \"l\" : {n}\r\n}}");
    let decoded =
        decode(&[format!("\u{FEFF}{}\n{}\n", object(1), object(2)), format!("[{}, {}]", object(3), object(4))]);
    assert_eq!(decoded.rows.iter().map(|row| &row[2]).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert_eq!((decoded.counts.records, decoded.counts.stored, decoded.counts.rows), (2, 2, 4));
}

#[test]
fn the_time_window_is_measured_from_the_records_own_timestamp() {
    let recipe = recipe(|spec| {
        spec["ioConfig"]["lateMessageRejectionPeriod"] = "PT1H".into();
        spec["ioConfig"]["earlyMessageRejectionPeriod"] = "PT1S".into();
        spec["dataSchema"]["granularitySpec"]["queryGranularity"] = "second".into();
    });
    let decoded =
        decode_with(recipe, &[-3_600_001, -3_600_000, 999, 1001].map(|shift| format!(r#"{{"t":{}}}"#, TIME + shift)));
    assert_eq!(decoded.rows.iter().map(|row| &row[0]).collect::<Vec<_>>(), [(TIME - 3_600_000) * 1000, TIME * 1000]);
    assert_eq!((decoded.counts.dropped, decoded.counts.rejected), (2, 0));
}

fn any_object() -> impl Strategy<Value = String> {
    let name = || prop_oneof!["[abc]", "[a-c\"\\\\é\n]{0,3}"];
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9).prop_map(Value::from),
        ".{0,24}".prop_map(Value::from),
    ];
    let value = scalar.prop_recursive(3, 12, 3, move |inner| {
        let entries = prop::collection::vec((name(), inner.clone()), 0..3);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), entries.prop_map(Value::from_iter)]
    });
    prop::collection::vec((name(), "[ \t\r\n]?", value), 0..6).prop_map(|entries| {
        let entry =
            |(name, space, value): (String, String, Value)| format!("{}{space}:{space}{value:#}{space}", json!(name));
        format!("{{{}}}", entries.into_iter().map(entry).collect::<Vec<_>>().join(","))
    })
}

/// Valid objects, and the same with one character changed or removed.
fn any_text() -> impl Strategy<Value = String> {
    (any_object(), prop::option::of((any::<prop::sample::Index>(), "[\\]\\[{}\",:\\\\0-9eu. \u{1}-]?"))).prop_map(
        |(mut text, edit)| {
            if let Some((index, replacement)) = edit {
                let (at, character) = *index.get(&text.char_indices().collect::<Vec<_>>());
                text.replace_range(at..at + character.len_utf8(), &replacement);
            }
            text
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    /// One scanner takes all the texts, so that its predictions are wrong in every way.
    #[test]
    fn the_scanner_agrees_with_serde_json(texts in prop::collection::vec(any_text(), 1..5)) {
        let (names, scratch) = (["a", "b", "é\""], &mut String::new());
        let mut scanner = Scanner::new(&names);
        for text in &texts {
            let ours = scanner.first(text).is_ok_and(|objects| objects.is_done());
            let is_object = text.starts_with('{') || text.starts_with(" {");
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            prop_assert_eq!(ours && is_object, valid && is_object, "{}", text);
            // serde_json also refuses numbers past the range of a double, but only when it builds them.
            let Ok(theirs @ Value::Object(_)) = serde_json::from_str(text) else { continue };
            for (name, cell) in names.iter().zip(scanner.cells()) {
                let found = match (cell, cell.text(text, scratch).0) {
                    (Cell::Text(_) | Cell::Escaped(_), string) => Value::from(string),
                    (_, json) => serde_json::from_str(json).unwrap(),
                };
                prop_assert_eq!(&found, &theirs[name], "{}", text);
            }
        }
    }

    #[test]
    fn any_bytes_are_accounted_for(tail in prop::collection::vec(any::<u8>(), 0..12), text in any_text()) {
        let timed = text.replacen('{', &format!(r#"{{"t":{TIME},"#), 1).replace("\"a\"", "\"l\"").replace("\"b\"", "\"s\"");
        let decoded = decode(&[timed.as_bytes(), &tail, &[timed.as_bytes(), &tail].concat()]);
        prop_assert_eq!((decoded.rows.len() as u64, decoded.causes.len() as u64), (decoded.counts.rows, decoded.counts.rejected));
    }
}
