//! `dataSchema`: how a record becomes a row.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{Object, Result};
use crate::names::quote;
use crate::table::{self, ColumnType, Dimension};
use crate::time::{Granularity, Period, TimestampFormat};

pub const MAX_DIMENSIONS: usize = 5000;
const MAX_NAME_BYTES: usize = 255;
const LONGEST_CHUNK_MICROS: i64 = 1000 * 365 * 86_400 * 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataSchema {
    pub data_source: String,
    pub timestamp: TimestampSpec,
    pub dimensions: Vec<Dimension>,
    pub segment_granularity: Granularity,
    pub query_granularity: Granularity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimestampSpec {
    pub column: String,
    pub format: TimestampFormat,
    pub missing_value: Option<i64>,
}

impl DataSchema {
    pub(super) fn read(schema: &Object<'_>) -> Result<DataSchema> {
        let data_source = name(schema, "dataSource")?;
        let data_source = data_source.ok_or_else(|| schema.error("dataSource", "is missing; name the table"))?;
        schema.refuse("parser", "move its parts to timestampSpec, dimensionsSpec and ioConfig.inputFormat")?;
        schema.refuse("metricsSpec", "store the fields as long or double dimensions instead")?;
        schema.refuse("projections", "remove it")?;
        let transforms = schema.object_or_empty("transformSpec")?;
        transforms.refuse("transforms", "remove them, and transform when you query")?;
        transforms.refuse("filter", "remove it, and filter when you query")?;
        transforms.finish(&[]);

        let timestamp = timestamp(&schema.object_or_empty("timestampSpec")?)?;
        let dimensions = dimensions(&schema.object_or_empty("dimensionsSpec")?)?;
        let (segment_granularity, query_granularity) = granularities(&schema.object_or_empty("granularitySpec")?)?;
        schema.finish(&[]);
        Ok(DataSchema { data_source, timestamp, dimensions, segment_granularity, query_granularity })
    }
}

/// The name of a data source or a pipeline, by Druid's rules.
pub(super) fn name(object: &Object<'_>, key: &'static str) -> Result<Option<String>> {
    let Some(name) = object.string(key)? else { return Ok(None) };
    let forbidden = |c: char| c == '/' || c.is_control() || (c.is_whitespace() && c != ' ');
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('.') || name.contains(forbidden) {
        let rule = "with no leading dot, no slash and no white space but spaces";
        let problem = format!("{} is not a valid name; use 1 to {MAX_NAME_BYTES} bytes {rule}", quote(name));
        return Err(object.error(key, problem));
    }
    Ok(Some(name.to_owned()))
}

fn timestamp(spec: &Object<'_>) -> Result<TimestampSpec> {
    let read = TimestampSpec {
        column: spec.string("column")?.unwrap_or("timestamp").to_owned(),
        format: spec.choice("format", &TimestampFormat::NAMED)?.unwrap_or(TimestampFormat::Auto),
        missing_value: spec.time("missingValue")?,
    };
    spec.finish(&[]);
    Ok(read)
}

fn dimensions(spec: &Object<'_>) -> Result<Vec<Dimension>> {
    const REMEDY: &str = "list every field to store in dimensions";
    for key in ["useSchemaDiscovery", "includeAllDimensions", "spatialDimensions"] {
        spec.refuse(key, REMEDY)?;
    }
    let listed = spec.list("dimensions")?;
    if listed.is_empty() {
        return Err(spec.error("dimensions", format!("is empty, and schemaless ingestion is not supported; {REMEDY}")));
    }
    if listed.len() > MAX_DIMENSIONS {
        return Err(spec.error("dimensions", format!("has {} entries; list at most {MAX_DIMENSIONS}", listed.len())));
    }
    let excluded: HashSet<&str> = spec.list("dimensionExclusions")?.iter().filter_map(Value::as_str).collect();
    let (mut seen, mut dimensions) = (HashSet::new(), Vec::new());
    for (index, entry) in listed.iter().enumerate() {
        let key = format!("dimensions[{index}]");
        let dimension = dimension(spec, &key, entry)?;
        let name = &*dimension.name.clone();
        // Druid lists the time column among the dimensions to give it a place in the sort order.
        if name == table::TIME {
            continue;
        }
        let problem = if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            format!("is not a valid name; use 1 to {MAX_NAME_BYTES} bytes without control characters")
        } else if !seen.insert(name.to_owned()) {
            "is listed twice; remove one".to_owned()
        } else if excluded.contains(name) {
            "is also in dimensionExclusions; remove one".to_owned()
        } else {
            dimensions.push(dimension);
            continue;
        };
        return Err(spec.error(&key, format!("{} {problem}", quote(name))));
    }
    spec.finish(&["forceSegmentSortByTime"]);
    Ok(dimensions)
}

fn dimension<'a>(spec: &Object<'a>, key: &str, entry: &'a Value) -> Result<Dimension> {
    match entry {
        Value::String(name) => Ok(Dimension { name: name.clone(), kind: ColumnType::String }),
        Value::Object(entries) => {
            let entry = spec.child(key, entries);
            let name = entry.string("name")?.ok_or_else(|| entry.error("name", "is missing; name the input field"))?;
            let kind = entry.choice("type", &ColumnType::NAMED)?.unwrap_or(ColumnType::String);
            entry.finish(&["createBitmapIndex", "multiValueHandling"]);
            Ok(Dimension { name: name.to_owned(), kind })
        }
        _ => Err(spec.error(key, r#"must be a name or an object such as {"type": "long", "name": "added"}"#)),
    }
}

fn granularities(spec: &Object<'_>) -> Result<(Granularity, Granularity)> {
    spec.choice("type", &[("uniform", ())])?;
    let segment = granularity(spec, "segmentGranularity")?.unwrap_or(Granularity::DAY);
    let query = granularity(spec, "queryGranularity")?.unwrap_or(Granularity::NONE);
    if segment.typical_micros() < 1_000_000 {
        return Err(spec.error("segmentGranularity", "is shorter than a second; use hour or day"));
    }
    if query.typical_micros() > segment.typical_micros() {
        return Err(spec.error("queryGranularity", "is coarser than segmentGranularity; make it equal or finer"));
    }
    match spec.boolean("rollup")? {
        Some(false) => {}
        Some(true) => return Err(spec.error("rollup", "is not supported; set it to false")),
        None => return Err(spec.error("rollup", "defaults to true, which is not supported; set it to false")),
    }
    spec.finish(&["intervals"]);
    Ok((segment, query))
}

fn granularity(spec: &Object<'_>, key: &'static str) -> Result<Option<Granularity>> {
    let Some(Value::Object(entries)) = spec.get(key) else { return spec.choice(key, &Granularity::NAMED) };
    let object = spec.child(key, entries);
    let kind = object.string("type")?.ok_or_else(|| object.error("type", "is missing; use period or duration"))?;
    let missing = |key| object.error(key, "is missing; give the length of a chunk");
    let origin = object.time("origin")?;
    let (length_key, period) = match kind.to_ascii_lowercase().as_str() {
        "period" => ("period", object.period("period")?.ok_or_else(|| missing("period"))?),
        "duration" => {
            let millis = object.integer("duration", 1..=i64::MAX)?.ok_or_else(|| missing("duration"))?;
            ("duration", Period { months: 0, micros: millis.saturating_mul(1000) })
        }
        _ => return object.choice("type", &Granularity::NAMED),
    };
    if let Some(zone) = object.string("timeZone")?.filter(|zone| !matches!(*zone, "UTC" | "Etc/UTC" | "GMT")) {
        return Err(object.unsupported_value("timeZone", zone, "use UTC"));
    }
    let in_weeks = object.get("period").and_then(Value::as_str).is_some_and(|text| text.ends_with(['W', 'w']));
    let granularity = match period {
        Period { months: 0, micros } => {
            Granularity::Fixed { micros, origin: origin.unwrap_or(if in_weeks { Granularity::WEEK_ORIGIN } else { 0 }) }
        }
        Period { months, micros: 0 } if origin.is_none() => Granularity::Months(months),
        _ => return Err(object.error("period", "in months cannot have an origin or smaller units; remove them")),
    };
    if !(1..=LONGEST_CHUNK_MICROS).contains(&granularity.typical_micros()) {
        return Err(object.error(length_key, "must be longer than zero and at most 1,000 years"));
    }
    object.finish(&[]);
    Ok(Some(granularity))
}
