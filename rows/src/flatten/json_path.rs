//! Jayway's JsonPath. Wildcards, slices, descents and filters are RFC 9535's, and Jayway's functions follow them.

use std::fmt::Write;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::path::{self, Step};
use crate::json;

/// Each descent multiplies the work by the record's depth.
const MAX_DESCENTS: usize = 2;
/// A result may have this much beyond four times its input.
const SPARE_RESULT_BYTES: usize = 1 << 20;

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
    /// Takes and gives JSON.
    pub fn run(&self, input: &str) -> Result<String, String> {
        let value: Value = serde_json::from_str(&quote_huge_integers(input))
            .map_err(|error| format!("its input cannot be searched: {error}"))?;
        let finish = |value: &Value| self.function.and_then(|function| function(value)).unwrap_or_default().to_string();
        let Some(path) = &self.path else { return Ok(finish(&value)) };
        // What a descent matches may lie within another match, many times over.
        let (mut list, most_bytes) = (String::from("["), 4 * input.len() + SPARE_RESULT_BYTES);
        for found in path.query(&value) {
            let _ = write!(list, "{found},");
            if list.len() > most_bytes {
                return Err("its result is too large; name more of the way".into());
            }
        }
        json::close(&mut list, ']');
        Ok(match self.function {
            Some(_) => finish(&serde_json::from_str(&list).map_err(|error| error.to_string())?),
            None if list == "[]" => "null".into(),
            None => list,
        })
    }
}

/// The library would round an integer of over 64 bits. As text it keeps its digits.
fn quote_huge_integers(input: &str) -> String {
    let (mut output, mut rest) = (String::with_capacity(input.len()), input);
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (before, from) = rest.split_at(start);
        let (is_string, mut is_escaped) = (from.starts_with('"'), false);
        let is_end = |byte: u8| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = byte == b'\\' && !was_escaped;
            if is_string { byte == b'"' && !was_escaped } else { !b"0123456789.eE+-".contains(&byte) }
        };
        let length = from.bytes().skip(1).position(is_end).map_or(from.len(), |at| at + 1 + usize::from(is_string));
        let (token, after) = from.split_at(length);
        let is_integer = token.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        let mark = if is_integer && token.parse::<i64>().is_err() && token.parse::<u64>().is_err() { "\"" } else { "" };
        output.extend([before, mark, token, mark]);
        rest = after;
    }
    output + rest
}
