//! Functions of lists and of JSON.

use millrace_common::names::quote;

use super::numbers::cast_to;
use super::{ANY, Arguments, Function, check_length, optional, plain, prepared};
use crate::cell::{Cell, Span};
use crate::expr::{Outcome, Owned, Value};
use crate::flatten::path::{self, Step};
use crate::json;

/// Comparing two lists takes the product of their lengths.
const MAX_PAIRS: usize = 10_000_000;
const MAX_PARTS: usize = 1_000_000;

pub const FUNCTIONS: &[Function] = &[
    plain("array", 0..=ANY, 0, array),
    plain("array_length", 1..=1, 1, |all| Ok((all[0].elements().len() as i64).into())),
    plain("array_offset", 2..=2, 2, |all| element(&all[0], all[1].count()?)),
    plain("array_ordinal", 2..=2, 2, |all| element(&all[0], all[1].count()?.saturating_sub(1))),
    plain("array_contains", 2..=2, 1, |all| Ok(found(all)?.all(|found| found).into())),
    plain("array_overlap", 2..=2, 1, |all| Ok(found(all)?.any(|found| found).into())),
    plain("array_append", 2..=2, 1, |all| {
        Ok(Value::List(all[0].elements().iter().chain([&all[1]]).map(Value::owned).collect()))
    }),
    plain("array_concat", 2..=2, 2, |all| {
        Ok(Value::List(all.iter().flat_map(Value::elements).map(Value::owned).collect()))
    }),
    plain("array_to_string", 2..=2, 2, |all| {
        let (elements, delimiter) = (all[0].elements(), all[1].text()?);
        check_length(elements.len().saturating_mul(delimiter.len()))?;
        Ok(elements.iter().map(Value::spelt).collect::<Vec<_>>().join(&delimiter).into())
    }),
    plain("string_to_array", 2..=2, 2, |all| {
        let (text, delimiter) = (all[0].text()?, all[1].text()?);
        let parts = text.split(&*delimiter).filter(|part| !(delimiter.is_empty() && part.is_empty()));
        let parts: Vec<Owned> = parts.take(MAX_PARTS + 1).map(|part| part.to_owned().into()).collect();
        if parts.len() > MAX_PARTS {
            Err(format!("the text has over {MAX_PARTS} parts"))
        } else {
            Ok(Value::List(parts))
        }
    }),
    prepared("json_value", 2..=3, |settings| {
        let (steps, cast) =
            (steps(&settings[0])?, optional(settings, 1).map(|kind| cast_to(&kind.text()?)).transpose()?);
        Ok(Box::new(move |value| {
            let found = follow(value, &steps);
            Ok(match (&cast, found) {
                (_, Value::Null | Value::Json(_)) | (None, Value::List(_)) => Value::Null,
                (Some(cast), found) => cast(&found).unwrap_or(Value::Null),
                (None, Value::Boolean(flag)) => flag.into(),
                (None, scalar) => scalar,
            })
        }))
    }),
    prepared("json_query", 2..=2, |settings| {
        let steps = steps(&settings[0])?;
        Ok(Box::new(move |value| Ok(follow(value, &steps))))
    }),
    plain("parse_json", 1..=1, 1, |all| parse(&all[0])),
    plain("try_parse_json", 1..=1, 1, |all| Ok(parse(&all[0]).unwrap_or(Value::Null))),
    plain("to_json_string", 1..=1, 1, |all| Ok(all[0].json().into_owned().into())),
];

/// The elements take the type of the first, except that a double is not cut to a long.
fn array(all: Arguments<'_, '_>) -> Outcome<Owned> {
    let convert = |value: &Value<'_>| match (all.iter().find(|value| !value.is_null()), value) {
        (_, Value::Null | Value::List(_) | Value::Json(_)) => Ok(value.owned()),
        (Some(Value::Text(_)), _) => Ok(value.spelt().into_owned().into()),
        (Some(Value::Double(_)), _) => Ok(value.double()?.into()),
        (Some(Value::Long(_)), _) => value.number(),
        _ => Ok(value.owned()),
    };
    all.iter().map(convert).collect::<Outcome<_>>().map(Value::List)
}

fn element(list: &Value<'_>, index: i64) -> Outcome<Owned> {
    Ok(usize::try_from(index).ok().and_then(|index| list.elements().get(index)).map_or(Value::Null, Value::owned))
}

/// For each element of the second argument, whether the first has it.
fn found<'a>(all: Arguments<'a, '_>) -> Outcome<impl Iterator<Item = bool> + 'a> {
    let (within, wanted): (&[Value<'a>], &[Value<'a>]) = (all[0].elements(), all[1].elements());
    if within.len().saturating_mul(wanted.len()) > MAX_PAIRS {
        return Err("the lists are too long to compare".into());
    }
    Ok(wanted.iter().map(move |wanted| within.iter().any(|element| element.is_same_as(wanted))))
}

fn steps(given: &Value<'_>) -> Outcome<Vec<Step>> {
    let text = given.text()?;
    let plain = text.strip_prefix('$').map(path::steps).filter(|(_, rest)| rest.is_empty());
    Ok(plain.ok_or_else(|| format!("{} is no path; write one such as $.a['b c'][0]", quote(&text)))?.0)
}

fn follow(value: &Value<'_>, steps: &[Step]) -> Owned {
    match value {
        Value::List(_) | Value::Json(_) => {
            let text = value.json();
            Value::of(path::follow(Cell::Nested(Span::new(0, text.len())), steps, &text), &text).owned()
        }
        scalar if steps.is_empty() => scalar.owned(),
        _ => Value::Null,
    }
}

fn parse(value: &Value<'_>) -> Outcome<Owned> {
    let Value::Text(text) = value else { return Err(format!("{} is not text", value.quoted())) };
    let cell = json::parse(text).map_err(|cause| format!("{} is not JSON: {cause}", quote(text)))?;
    Ok(Value::of(cell, text).owned())
}
