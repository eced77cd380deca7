//! Jayway's JsonPath. Wildcards, slices, descents and filters are RFC 9535's, and Jayway's functions follow them.

use serde_json::Value;
use serde_json_path::JsonPath;

use super::path::{self, Step};

/// Each descent multiplies the work by the record's depth.
const MAX_DESCENTS: usize = 2;

type Function = fn(&Value) -> Option<Value>;

const FUNCTIONS: [(&str, Function); 10] = [
    ("length", length),
    ("size", length),
    ("keys", |value| Some(value.as_object()?.keys().map(String::as_str).collect())),
    ("first", |value| value.as_array()?.first().cloned()),
    ("last", |value| value.as_array()?.last().cloned()),
    ("min", |value| Some(numbers(value)?.into_iter().fold(f64::INFINITY, f64::min).into())),
    ("max", |value| Some(numbers(value)?.into_iter().fold(f64::NEG_INFINITY, f64::max).into())),
    ("sum", |value| Some(numbers(value)?.iter().sum::<f64>().into())),
    ("avg", |value| Some(mean(numbers(value)?).into())),
    ("stddev", |value| {
        let (all, middle) = numbers(value).map(|all| (all.clone(), mean(all)))?;
        Some(mean(all.iter().map(|number| (number - middle).powi(2)).collect()).sqrt().into())
    }),
];

fn length(value: &Value) -> Option<Value> {
    Some(value.as_array().map(Vec::len).or(value.as_object().map(serde_json::Map::len))?.into())
}

fn numbers(value: &Value) -> Option<Vec<f64>> {
    Some(value.as_array()?.iter().filter_map(Value::as_f64).collect()).filter(|all: &Vec<f64>| !all.is_empty())
}

fn mean(numbers: Vec<f64>) -> f64 {
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

/// What follows the plain steps of a path.
pub struct Query {
    /// It gives a list of all that match.
    path: Option<JsonPath>,
    function: Option<Function>,
}

/// The error is words that follow the quoted path.
pub fn compile(expression: &str) -> Result<(Vec<Step>, Option<Query>), String> {
    let rooted = match expression.strip_prefix(['$', '@']) {
        Some(rest) if rest.is_empty() || rest.starts_with(['.', '[']) => rest.to_owned(),
        _ => format!(".{expression}"),
    };
    let (rooted, function) = match rooted.strip_suffix("()").and_then(|call| call.rsplit_once('.')) {
        Some((before, name)) => {
            let known = FUNCTIONS.iter().find(|(known, _)| *known == name).map(|(_, function)| *function);
            let names = || FUNCTIONS.map(|(name, _)| name).join(", ");
            (before, Some(known.ok_or_else(|| format!("calls a function that is not supported; use {}", names()))?))
        }
        None => (rooted.as_str(), None),
    };
    let (steps, rest) =
        Some(path::steps(rooted)).filter(|(_, rest)| !rest.contains('$')).unwrap_or((Vec::new(), rooted));
    if rest.matches("..").count() > MAX_DESCENTS {
        return Err(format!("has over {MAX_DESCENTS} descents; name more of the way"));
    }
    // Jayway also takes a dot before a bracket.
    let rest = rest.replace("..[", "\0").replace(".[", "[").replace('\0', "..[");
    let parse = || {
        JsonPath::parse(&format!("${rest}"))
            .map_err(|error| format!("is not a supported JsonPath: {}; jq can do more", error.message()))
    };
    let path = (!rest.is_empty()).then(parse).transpose()?;
    Ok((steps, (path.is_some() || function.is_some()).then_some(Query { path, function })))
}

impl Query {
    pub fn run(&self, input: &str) -> Result<Value, String> {
        let mut value: Value =
            serde_json::from_str(input).map_err(|error| format!("its input cannot be searched: {error}"))?;
        if let Some(path) = &self.path {
            value = path.query(&value).into_iter().cloned().collect();
        }
        Ok(match self.function {
            Some(function) => function(&value).unwrap_or_default(),
            None if value.as_array().is_some_and(Vec::is_empty) => Value::Null,
            None => value,
        })
    }
}
