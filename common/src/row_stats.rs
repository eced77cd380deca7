//! A task's counts and its report, in Druid's words.

use serde_json::{Map, Value, json};

use crate::protocol::Counts;

const COUNTERS: [&str; 5] = ["processed", "processedBytes", "processedWithError", "thrownAway", "unparseable"];

pub fn counters(counts: Counts) -> [u64; 5] {
    // A mirror's records give no rows.
    let processed = (counts.rows + counts.merged).max(counts.stored).saturating_sub(counts.coerced);
    [processed, counts.bytes, counts.coerced, counts.dropped, counts.rejected.saturating_sub(counts.coerced)]
}

pub fn named<T: Into<Value>>(values: [T; 5]) -> Value {
    COUNTERS.into_iter().map(str::to_owned).zip(values.map(Into::into)).collect::<Map<_, _>>().into()
}

pub fn report(task: &str, state: &str, unparseable: Value, row_stats: Value, error: Option<&str>) -> Value {
    let payload = json!({
        "ingestionState": state,
        "unparseableEvents": {"buildSegments": unparseable},
        "rowStats": row_stats,
        "errorMsg": error,
    });
    json!({"ingestionStatsAndErrors": {"type": "ingestionStatsAndErrors", "taskId": task, "payload": payload}})
}
