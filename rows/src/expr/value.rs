//! The values of expressions and filters, and Druid's conversions between them.

use std::borrow::Cow;
use std::cmp::Ordering;

use millrace_common::decimal;
use millrace_common::names::quote;

use super::Outcome;
use crate::cell::{Cell, Span, Unit, java_double};
use crate::json;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// Only in a list or before a filter. An expression sees a field that is one as 1 or 0.
    Boolean(bool),
    Long(i64),
    Double(f64),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
    /// An object.
    Json(Cow<'a, str>),
}

pub type Owned = Value<'static>;

impl From<bool> for Owned {
    fn from(flag: bool) -> Owned {
        Value::Long(flag.into())
    }
}

impl From<i64> for Owned {
    fn from(number: i64) -> Owned {
        Value::Long(number)
    }
}

impl From<f64> for Owned {
    fn from(number: f64) -> Owned {
        Value::Double(number)
    }
}

impl From<String> for Owned {
    fn from(text: String) -> Owned {
        Value::Text(text.into())
    }
}

impl<T: Into<Owned>> From<Option<T>> for Owned {
    fn from(value: Option<T>) -> Owned {
        value.map_or(Value::Null, Into::into)
    }
}

impl<'a> Value<'a> {
    pub fn of(cell: Cell, text: &'a str) -> Value<'a> {
        match cell {
            Cell::Null => Value::Null,
            Cell::Boolean(flag) => Value::Boolean(flag),
            Cell::Escaped(_) | Cell::Time(_, Unit::Instant) => Value::Text(cell.to_text(text).into()),
            Cell::Long(number) | Cell::Time(number, _) => Value::Long(number),
            Cell::Double(number) => Value::Double(number),
            Cell::Text(span) => Value::Text(span.of(text).into()),
            Cell::Number(span) => {
                let digits = span.of(text);
                // A whole number past 64 bits keeps its digits.
                let double = || digits.contains(['.', 'e', 'E', 'N', 'I']).then(|| digits.parse().ok()).flatten();
                digits
                    .parse()
                    .map(Value::Long)
                    .unwrap_or_else(|_| double().map_or(Value::Text(digits.into()), Value::Double))
            }
            Cell::Nested(span) => match cell.elements(text) {
                Some(elements) => Value::List(elements.map(|element| Value::of(element, text)).collect()),
                None => Value::Json(span.of(text).into()),
            },
        }
    }

    /// A cell of a text that is `base` bytes long before `made` is added to it.
    pub fn to_cell(&self, base: usize, made: &mut String) -> Cell {
        let start = base + made.len();
        match self {
            Value::Null => Cell::Null,
            Value::Boolean(flag) => Cell::Boolean(*flag),
            Value::Long(number) => Cell::Long(*number),
            Value::Double(number) => Cell::Double(*number),
            Value::Text(text) => {
                made.push_str(text);
                Cell::Text(Span::new(start, base + made.len()))
            }
            Value::List(_) | Value::Json(_) => {
                self.write_json(made);
                Cell::Nested(Span::new(start, base + made.len()))
            }
        }
    }

    pub fn write_json(&self, output: &mut String) {
        match self {
            Value::Text(text) => json::write_string(text, output),
            Value::Json(text) => output.push_str(text),
            Value::List(elements) => {
                output.push('[');
                for element in elements {
                    element.write_json(output);
                    output.push(',');
                }
                json::close(output, ']');
            }
            scalar => scalar.to_cell(0, output).write_json("", output),
        }
    }

    pub fn json(&self) -> Cow<'_, str> {
        if let Value::Json(text) = self {
            return text.as_ref().into();
        }
        let mut text = String::new();
        self.write_json(&mut text);
        text.into()
    }

    pub fn owned(&self) -> Owned {
        match self {
            Value::Null => Value::Null,
            Value::Boolean(flag) => Value::Boolean(*flag),
            Value::Long(number) => Value::Long(*number),
            Value::Double(number) => Value::Double(*number),
            Value::Text(text) => Value::Text(text.to_string().into()),
            Value::List(elements) => Value::List(elements.iter().map(Value::owned).collect()),
            Value::Json(text) => Value::Json(text.to_string().into()),
        }
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(text.as_ref().into()),
            other => other.clone(),
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::Text(text) | Value::Json(text) => text.len(),
                Value::List(elements) => elements.iter().map(Value::size).sum(),
                _ => 0,
            }
    }

    pub fn depth(&self) -> usize {
        if let Value::List(elements) = self { 1 + elements.iter().map(Value::depth).max().unwrap_or(0) } else { 0 }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn truth(&self) -> Option<bool> {
        Some(match self {
            Value::Null => return None,
            Value::Boolean(flag) => *flag,
            Value::Long(number) => *number > 0,
            Value::Double(number) => *number > 0.0,
            Value::Text(text) => text.eq_ignore_ascii_case("true"),
            Value::List(elements) => matches!(&elements[..], [only] if only.truth() == Some(true)),
            Value::Json(_) => false,
        })
    }

    /// A list of one is its element, as a string field of one value is in Druid.
    pub fn single(&self) -> Outcome<&Value<'a>> {
        match self {
            Value::List(elements) if elements.len() == 1 => elements[0].single(),
            Value::List(_) | Value::Json(_) => {
                Err(format!("{} is a list or an object, where one value is needed", self.quoted()))
            }
            scalar => Ok(scalar),
        }
    }

    pub fn text(&self) -> Outcome<Cow<'_, str>> {
        Ok(self.single()?.spelt())
    }

    /// Lists and objects as JSON.
    pub fn spelt(&self) -> Cow<'_, str> {
        match self {
            Value::Text(text) => text.as_ref().into(),
            Value::Double(number) => java_double(*number).into(),
            other => other.json(),
        }
    }

    pub fn quoted(&self) -> String {
        quote(&self.spelt())
    }

    /// A long or a double, or null for text that is no number.
    pub fn number(&self) -> Outcome<Owned> {
        Ok(match self.single()? {
            Value::Boolean(flag) => (*flag).into(),
            Value::Text(text) => {
                let is_number = decimal::scaled(text, -400).is_some() || json::NON_NUMBERS.contains(&&**text);
                text.parse().map_or_else(|_| text.parse::<f64>().ok().filter(|_| is_number).into(), Value::Long)
            }
            other => other.owned(),
        })
    }

    pub fn double(&self) -> Outcome<Option<f64>> {
        Ok(match self.number()? {
            Value::Long(number) => Some(number as f64),
            Value::Double(number) => Some(number),
            _ => None,
        })
    }

    /// Cut toward zero.
    pub fn long(&self) -> Outcome<Option<i64>> {
        match self.number()? {
            Value::Long(number) => Ok(Some(number)),
            Value::Double(number) if number.abs() < i64::MAX as f64 => Ok(Some(number as i64)),
            Value::Double(_) => Err(format!("{} does not fit a long", self.quoted())),
            _ => Ok(None),
        }
    }

    /// An argument that must be a number.
    pub fn count(&self) -> Outcome<i64> {
        self.long()?.ok_or_else(|| format!("{} is not a number", self.quoted()))
    }

    /// A single value is a list of one.
    pub fn elements(&self) -> &[Value<'a>] {
        match self {
            Value::List(elements) => elements,
            single => std::slice::from_ref(single),
        }
    }

    /// Two strings compare as text and anything else as numbers. `None` if that cannot be done.
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Value::Text(one), Value::Text(other)) | (Value::Json(one), Value::Json(other)) => {
                Some(text_order(one, other))
            }
            (Value::List(_), _) | (_, Value::List(_)) if !self.is_null() && !other.is_null() => {
                let (ones, others) = (self.elements(), other.elements());
                let pair = |(one, other): (&Value<'_>, &Value<'_>)| {
                    one.compare(other).unwrap_or_else(|| {
                        other.is_null().cmp(&one.is_null()).then_with(|| one.spelt().cmp(&other.spelt()))
                    })
                };
                Some(
                    ones.iter()
                        .zip(others)
                        .map(pair)
                        .find(|order| order.is_ne())
                        .unwrap_or(ones.len().cmp(&others.len())),
                )
            }
            _ => match (self.number().ok()?, other.number().ok()?) {
                (Value::Long(one), Value::Long(other)) => Some(one.cmp(&other)),
                (one, other) => {
                    let (one, other) = (one.double().ok()??, other.double().ok()??);
                    // As in Java, NaN equals itself and is the greatest.
                    Some(one.partial_cmp(&other).unwrap_or(one.is_nan().cmp(&other.is_nan())))
                }
            },
        }
    }

    /// For looking into lists, where null is found like any other value.
    pub fn is_same_as(&self, other: &Value<'_>) -> bool {
        self.compare(other).map_or(self.is_null() && other.is_null(), Ordering::is_eq)
    }
}

/// By UTF-16 units, as in Java.
pub fn text_order(one: &str, other: &str) -> Ordering {
    if one.is_ascii() || other.is_ascii() { one.cmp(other) } else { one.encode_utf16().cmp(other.encode_utf16()) }
}
