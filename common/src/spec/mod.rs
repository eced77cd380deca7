//! Druid's Kafka supervisor spec, read into what millrace acts on.
//!
//! A key is used, ignored because it only matters to a JVM or to Druid's segments, refused because it would
//! change the data and is not supported, or unknown, which gives a warning.

mod io;
mod object;
mod properties;
mod schema;
#[cfg(test)]
mod tests;
mod tuning;

pub use io::{Io, Topics, whole_name_regex};
use object::Object;
pub use object::SpecError;
pub use schema::{DataSchema, MAX_DIMENSIONS, TimestampSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub use tuning::Tuning;

const MAX_DEPTH: usize = 100;
const PARTS: [&str; 3] = ["dataSchema", "ioConfig", "tuningConfig"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub id: String,
    pub schema: DataSchema,
    pub io: Io,
    pub tuning: Tuning,
}

/// A valid spec as an operator sent it.
#[derive(Clone, Debug)]
pub struct Submission {
    pub spec: Spec,
    pub suspended: bool,
    /// The operator's own JSON in the nested layout, which is what gets stored and shown.
    pub document: Value,
    pub warnings: Vec<String>,
}

impl Submission {
    pub fn parse(json: &Value) -> Result<Submission, SpecError> {
        let warnings = Default::default();
        let top = Object::root(json, &warnings)?;
        match top.string("type")? {
            Some(kind) if kind.eq_ignore_ascii_case("kafka") => {}
            Some(kind) => return Err(top.unsupported_value("type", kind, "use \"kafka\"")),
            None => return Err(top.error("type", "is missing; set it to \"kafka\"")),
        }
        // Druid's GET returns both layouts at once, and the nested one wins.
        let nested = top.object("spec")?;
        let parts = nested.as_ref().unwrap_or(&top);
        let schema = DataSchema::read(&parts.required_object("dataSchema")?)?;
        let io = Io::read(&parts.required_object("ioConfig")?)?;
        let tuning = Tuning::read(&parts.object_or_empty("tuningConfig")?)?;
        let id = schema::name(&top, "id")?.unwrap_or_else(|| schema.data_source.clone());
        let suspended = top.boolean("suspended")?.unwrap_or(false);

        let kept: Map<_, _> = PARTS.iter().filter_map(|&key| Some((key.to_owned(), parts.get(key)?.clone()))).collect();
        let document = json!({"type": "kafka", "id": id, "spec": kept, "context": top.get("context")});
        // With room to spare below what a JSON parser takes, since the stored form must always read back.
        if depth(&document) > MAX_DEPTH {
            return Err(SpecError {
                field: "the spec".into(),
                problem: format!("is nested over {MAX_DEPTH} levels deep; flatten it"),
            });
        }
        nested.inspect(|nested| nested.finish(&["type", "context"]));
        top.finish(&[&PARTS[..], &["usePerTaskLocking"]].concat());
        let spec = Spec { id, schema, io, tuning };
        Ok(Submission { spec, suspended, document, warnings: warnings.into_inner() })
    }
}

fn depth(value: &Value) -> usize {
    let children = value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
    1 + children.map(depth).max().unwrap_or(0)
}

/// A stored document as Druid's GET returns it: in both layouts.
pub fn in_both_layouts(document: &Value, suspended: bool) -> Value {
    let mut shown = document.clone();
    for part in PARTS {
        shown[part] = document["spec"][part].clone();
    }
    shown["suspended"] = suspended.into();
    shown
}
