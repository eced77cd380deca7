//! Functions of numbers, and those of values of any type.

use std::cmp::Ordering;

use millrace_common::names::quote;

use super::printf::half_up;
use super::{ANY, Arguments, Function, plain, prepared};
use crate::expr::eval::{Operator, arithmetic};
use crate::expr::{Outcome, Owned, Value, text_order};

pub const FUNCTIONS: &[Function] = &[
    plain("isnull", 1..=1, 0, |all| Ok(all[0].is_null().into())),
    plain("notnull", 1..=1, 0, |all| Ok((!all[0].is_null()).into())),
    plain("istrue", 1..=1, 0, |all| Ok((all[0].truth() == Some(true)).into())),
    plain("isfalse", 1..=1, 0, |all| Ok((all[0].truth() == Some(false)).into())),
    prepared("cast", 2..=2, |settings| {
        let cast = cast_to(&settings[0].text()?)?;
        Ok(Box::new(move |value| cast(value)))
    }),
    plain("greatest", 0..=ANY, 0, |all| extreme(all, Ordering::Greater)),
    plain("least", 0..=ANY, 0, |all| extreme(all, Ordering::Less)),
    plain("max", 2..=2, 2, |all| extreme_number(all, Ordering::Greater)),
    plain("min", 2..=2, 2, |all| extreme_number(all, Ordering::Less)),
    plain("abs", 1..=1, 1, |all| match all[0].number()? {
        negative @ Value::Long(..0) => arithmetic(Operator::Subtract, &Value::Long(0), &negative),
        Value::Double(number) => Ok(number.abs().into()),
        other => Ok(other),
    }),
    plain("ceil", 1..=1, 1, |all| double(all, f64::ceil)),
    plain("floor", 1..=1, 1, |all| double(all, f64::floor)),
    plain("sqrt", 1..=1, 1, |all| double(all, f64::sqrt)),
    plain("exp", 1..=1, 1, |all| double(all, f64::exp)),
    plain("log", 1..=1, 1, |all| double(all, f64::ln)),
    plain("log10", 1..=1, 1, |all| double(all, f64::log10)),
    plain("sin", 1..=1, 1, |all| double(all, f64::sin)),
    plain("cos", 1..=1, 1, |all| double(all, f64::cos)),
    plain("tan", 1..=1, 1, |all| double(all, f64::tan)),
    plain("pi", 0..=0, 0, |_| Ok(std::f64::consts::PI.into())),
    plain("pow", 2..=2, 2, |all| {
        Ok(all[0].double()?.zip(all[1].double()?).map(|(base, power)| base.powf(power)).into())
    }),
    plain("round", 1..=2, 2, |all| round(&all[0].number()?, all.get(1).map_or(Ok(0), Value::count)?)),
    plain("div", 2..=2, 2, |all| {
        Ok(arithmetic(Operator::Divide, &all[0].number()?, &all[1].number()?)?.long()?.into())
    }),
    plain("safe_divide", 2..=2, 2, |all| match all[1].double()? {
        Some(0.0) => Ok(Value::Null),
        _ => arithmetic(Operator::Divide, &all[0].number()?, &all[1].number()?),
    }),
];

type Cast = Box<dyn Fn(&Value<'_>) -> Outcome<Owned>>;

pub fn cast_to(name: &str) -> Outcome<Cast> {
    let upper = name.trim().to_ascii_uppercase();
    let element =
        upper.strip_prefix("ARRAY<").and_then(|inner| inner.strip_suffix('>')).or(upper.strip_suffix("_ARRAY"));
    let cast: fn(&Value<'_>) -> Outcome<Owned> = match element.unwrap_or(&upper) {
        "LONG" => |value| Ok(value.long()?.into()),
        "DOUBLE" | "FLOAT" => |value| Ok(value.double()?.into()),
        "STRING" => |value| Ok(if value.is_null() { Value::Null } else { value.text()?.into_owned().into() }),
        "COMPLEX<JSON>" => |value| Ok(value.owned()),
        _ => return Err(format!("{} is no type; use LONG, DOUBLE, STRING or ARRAY<…> of one", quote(name))),
    };
    Ok(match element {
        Some(_) => Box::new(move |list| list.elements().iter().map(cast).collect::<Outcome<_>>().map(Value::List)),
        None => Box::new(cast),
    })
}

fn double(all: Arguments<'_, '_>, function: fn(f64) -> f64) -> Outcome<Owned> {
    Ok(all[0].double()?.map(function).into())
}

/// In the widest type among those that are not null.
fn extreme(all: Arguments<'_, '_>, wanted: Ordering) -> Outcome<Owned> {
    let present = all.iter().filter(|value| !value.is_null()).map(Value::single).collect::<Outcome<Vec<_>>>()?;
    if present.iter().any(|value| matches!(value, Value::Text(_))) {
        let best = present
            .iter()
            .map(|value| value.spelt())
            .reduce(|best, next| if text_order(&next, &best) == wanted { next } else { best });
        return Ok(best.map(String::from).into());
    }
    let best = present.iter().reduce(|best, next| if next.compare(best) == Some(wanted) { next } else { best });
    match best {
        Some(best) if present.iter().any(|value| matches!(value, Value::Double(_))) => Ok(best.double()?.into()),
        best => best.map_or(Ok(Value::Null), |best| best.number()),
    }
}

fn extreme_number(all: Arguments<'_, '_>, wanted: Ordering) -> Outcome<Owned> {
    let numbers = [all[0].number()?, all[1].number()?];
    if numbers.iter().any(Value::is_null) { Ok(Value::Null) } else { extreme(&numbers, wanted) }
}

fn round(number: &Owned, digits: i64) -> Outcome<Owned> {
    Ok(match *number {
        Value::Double(number) if number.is_nan() => 0.0.into(),
        Value::Double(number) => half_up(number.clamp(f64::MIN, f64::MAX), digits).into(),
        Value::Long(number) if digits < 0 => {
            let (unit, wide) = (10_i128.pow(digits.unsigned_abs().min(20) as u32), i128::from(number));
            let rounded = i64::try_from((wide + wide.signum() * unit / 2) / unit * unit);
            rounded.map_err(|_| format!("{number} rounds to more than a long holds"))?.into()
        }
        _ => number.clone(),
    })
}
