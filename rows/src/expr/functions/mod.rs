//! The table of functions, and how a call is bound to one.

mod lists;
mod numbers;
mod printf;
mod text;
mod time;

use std::ops::RangeInclusive;

use millrace_common::names::quote;
use millrace_common::spec::nearest;
pub use printf::printf;

use super::eval::Expr;
use super::{Outcome, Owned, Scope, Value};
use crate::MAX_RECORD_BYTES;

const ANY: usize = usize::MAX;
/// What it costs to prepare a pattern or the like for a single row.
const PREPARING: usize = 1 << 20;

/// These do not evaluate all their arguments, or take a lambda.
const FORMS: [(&str, RangeInclusive<usize>); 5] =
    [("if", 3..=3), ("nvl", 2..=2), ("coalesce", 1..=ANY), ("case_searched", 2..=ANY), ("case_simple", 3..=ANY)];

type Arguments<'a, 'b> = &'a [Value<'b>];
type Plain = fn(Arguments<'_, '_>) -> Outcome<Owned>;
/// Takes the first argument.
type Prepared = Box<dyn Fn(&Value<'_>) -> Outcome<Owned>>;
/// Takes the arguments after the first, which are nearly always constants.
type Prepare = fn(Arguments<'_, '_>) -> Outcome<Prepared>;

#[derive(Clone, Copy)]
enum Body {
    Plain(Plain),
    Prepared(Prepare),
}

struct Function {
    name: &'static str,
    arguments: RangeInclusive<usize>,
    /// A null among this many of the first arguments makes the result null.
    strict: usize,
    body: Body,
}

const fn plain(name: &'static str, arguments: RangeInclusive<usize>, strict: usize, body: Plain) -> Function {
    Function { name, arguments, strict, body: Body::Plain(body) }
}

const fn prepared(name: &'static str, arguments: RangeInclusive<usize>, body: Prepare) -> Function {
    Function { name, strict: *arguments.start(), arguments, body: Body::Prepared(body) }
}

fn all() -> impl Iterator<Item = &'static Function> {
    [text::FUNCTIONS, numbers::FUNCTIONS, time::FUNCTIONS, lists::FUNCTIONS].into_iter().flatten()
}

pub struct Call {
    function: &'static Function,
    ready: Option<Prepared>,
}

impl Call {
    pub fn run(&self, arguments: Arguments<'_, '_>, scope: &Scope<'_>) -> Outcome<Owned> {
        if arguments.iter().take(self.function.strict).any(Value::is_null) {
            return Ok(Value::Null);
        }
        let result = match (&self.ready, self.function.body) {
            (Some(ready), _) => ready(&arguments[0]),
            (None, Body::Plain(body)) => body(arguments),
            (None, Body::Prepared(prepare)) => {
                scope.spend(PREPARING).and_then(|()| prepare(&arguments[1..])?(&arguments[0]))
            }
        };
        result.map_err(|cause| format!("in {}, {cause}", self.function.name))
    }
}

/// Errors here are words that follow the name of the key.
pub fn check_name(name: &str) -> Outcome<()> {
    let names = || all().map(|function| function.name).chain(FORMS.map(|(name, _)| name));
    if names().any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    let hint = nearest(name, names())
        .map_or("docs/expressions.md lists those that are".into(), |close| format!("did you mean {close}?"));
    Err(format!("calls {}, which is not a supported function; {hint}", quote(name)))
}

pub fn call(name: &str, mut arguments: Vec<Expr>) -> Outcome<Expr> {
    let name = name.to_ascii_lowercase();
    let function = all().find(|function| function.name == name);
    let form = FORMS.into_iter().find(|(known, _)| *known == name).map(|(_, arguments)| arguments);
    let wanted = function.map(|function| function.arguments.clone()).or(form).unwrap_or(0..=ANY);
    if !wanted.contains(&arguments.len()) {
        let wanted = match (*wanted.start(), *wanted.end()) {
            (least, ANY) => format!("{least} or more"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("calls {name} with {} arguments; give it {wanted}", arguments.len()));
    }
    let Some(function) = function else {
        return Ok(match name.as_str() {
            "nvl" | "coalesce" => Expr::Coalesce(arguments),
            "case_simple" => Expr::Case(Some(Box::new(arguments.remove(0))), arguments),
            _ => Expr::Case(None, arguments),
        });
    };
    let constant = |argument: &Expr| if let Expr::Constant(value) = argument { Some(value.clone()) } else { None };
    let settings = arguments.iter().skip(1).map(constant).collect::<Option<Vec<_>>>();
    let settings =
        settings.filter(|settings| !settings.iter().take(function.strict.saturating_sub(1)).any(Value::is_null));
    let ready = match (function.body, settings) {
        (Body::Prepared(prepare), Some(settings)) => {
            Some(prepare(&settings).map_err(|cause| format!("calls {name} wrongly: {cause}"))?)
        }
        _ => None,
    };
    Ok(Expr::Call(Call { function, ready }, arguments))
}

/// An argument that may be left out or null.
fn optional<'a, 'b>(arguments: Arguments<'a, 'b>, index: usize) -> Option<&'a Value<'b>> {
    arguments.get(index).filter(|value| !value.is_null())
}

/// Before a text is made, since a number in a record may decide its length.
pub fn check_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_RECORD_BYTES {
        Err(format!("the result would have over {} MiB", MAX_RECORD_BYTES >> 20))
    } else {
        Ok(())
    }
}
