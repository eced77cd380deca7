//! The tree of an expression, its operators, and the forms that do not evaluate all their arguments.

use std::cmp::Ordering;

use super::functions::Call;
use super::{Outcome, Owned, Scope, Value};

/// `fold` can wrap a list in another without end.
const MAX_LIST_DEPTH: usize = 250;

pub enum Expr {
    Constant(Owned),
    Field(usize),
    /// A field whose booleans stay booleans.
    Raw(usize),
    Time,
    Variable(usize),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    /// Pairs of a test and a result, then perhaps a default. With a subject, a test is a value that it must equal.
    Case(Option<Box<Expr>>, Vec<Expr>),
    Coalesce(Vec<Expr>),
    Call(Call, Vec<Expr>),
    /// The lambda's body, then the list and for a fold its start.
    Apply(Apply, Box<Expr>, Vec<Expr>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    And,
    Or,
    Compare(fn(Ordering) -> bool),
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    Map,
    Filter,
    Any,
    All,
    Fold,
}

impl Expr {
    pub fn evaluate<'a>(&'a self, scope: &Scope<'a>, variables: &mut Vec<Value<'a>>) -> Outcome<Value<'a>> {
        let field = |slot: &usize| Value::of(scope.row.cells[*slot], &scope.row.text);
        let value = match self {
            Expr::Constant(value) => value.borrowed(),
            Expr::Field(slot) => unflagged(field(slot)),
            Expr::Raw(slot) => return Ok(field(slot)),
            Expr::Time => Value::Long(scope.time_millis),
            Expr::Variable(index) => unflagged(variables[*index].clone()),
            Expr::Not(inner) => inner.evaluate(scope, variables)?.truth().map(|truth| !truth).into(),
            Expr::Negate(inner) => {
                arithmetic(Operator::Multiply, &inner.evaluate(scope, variables)?.number()?, &Value::Long(-1))?
            }
            Expr::Chain(first, rest) => {
                let first = first.evaluate(scope, variables)?;
                rest.iter()
                    .try_fold(first, |left, (operator, right)| operate(*operator, &left, right, scope, variables))?
            }
            Expr::Case(subject, parts) => case(subject.as_deref(), parts, scope, variables)?,
            Expr::Coalesce(options) => {
                let mut values = options.iter().map(|option| option.evaluate(scope, variables));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))?
            }
            Expr::Call(call, arguments) => {
                let arguments = arguments
                    .iter()
                    .map(|argument| argument.evaluate(scope, variables))
                    .collect::<Outcome<Vec<_>>>()?;
                call.run(&arguments, scope)?
            }
            Expr::Apply(apply, body, arguments) => apply.run(body, arguments, scope, variables)?,
        };
        if value.depth() > MAX_LIST_DEPTH {
            return Err(format!("a list is nested over {MAX_LIST_DEPTH} levels deep"));
        }
        scope.spend(value.size()).map(|()| value)
    }
}

fn unflagged(value: Value<'_>) -> Value<'_> {
    if let Value::Boolean(flag) = value { flag.into() } else { value }
}

fn operate<'a>(
    operator: Operator,
    left: &Value<'a>,
    right: &'a Expr,
    scope: &Scope<'a>,
    variables: &mut Vec<Value<'a>>,
) -> Outcome<Value<'a>> {
    // The value that settles `&&` or `||` whatever the other side is.
    let settling = match operator {
        Operator::And => Some(false),
        Operator::Or => Some(true),
        _ => None,
    };
    if settling.is_some() && left.truth() == settling {
        return Ok(Owned::from(settling));
    }
    let right = right.evaluate(scope, variables)?;
    Ok(match (operator, left, &right) {
        (Operator::And | Operator::Or, ..) if right.truth() == settling => settling.into(),
        (Operator::And | Operator::Or, ..) => left.truth().and(right.truth()).into(),
        (_, Value::Null, _) | (_, _, Value::Null) => Value::Null,
        (Operator::Compare(holds), ..) => left.compare(&right).map(holds).into(),
        (Operator::Add, Value::Text(left), Value::Text(right)) => {
            scope.spend(left.len())?;
            format!("{left}{right}").into()
        }
        (_, Value::Text(_), Value::Text(_)) => {
            return Err(format!("{} and {} are both text; cast them to DOUBLE or LONG", left.quoted(), right.quoted()));
        }
        // Text beside a number counts as a double.
        (_, Value::Text(_), _) | (_, _, Value::Text(_)) => {
            arithmetic(operator, &left.double()?.into(), &right.double()?.into())?
        }
        _ => arithmetic(operator, &left.number()?, &right.number()?)?,
    })
}

/// Of numbers or nulls. Where Java would wrap around, this fails.
pub fn arithmetic(operator: Operator, left: &Owned, right: &Owned) -> Outcome<Owned> {
    if let (Value::Long(left), Value::Long(right)) = (left, right) {
        let result = match operator {
            Operator::Divide | Operator::Remainder if *right == 0 => {
                return Err(format!("{left} is divided by zero; use safe_divide"));
            }
            Operator::Add => left.checked_add(*right),
            Operator::Subtract => left.checked_sub(*right),
            Operator::Multiply => left.checked_mul(*right),
            Operator::Divide => left.checked_div(*right),
            Operator::Remainder => left.checked_rem(*right),
            _ => u32::try_from(*right).ok().and_then(|power| left.checked_pow(power)),
        };
        return result
            .map(Value::Long)
            .ok_or_else(|| format!("the result for {left} and {right} is no long; cast one to DOUBLE"));
    }
    let result = left.double()?.zip(right.double()?).map(|(left, right)| match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        Operator::Remainder => left % right,
        _ => left.powf(right),
    });
    Ok(result.into())
}

fn case<'a>(
    subject: Option<&'a Expr>,
    parts: &'a [Expr],
    scope: &Scope<'a>,
    variables: &mut Vec<Value<'a>>,
) -> Outcome<Value<'a>> {
    let subject = subject.map(|subject| subject.evaluate(scope, variables)).transpose()?;
    let (pairs, default) = parts.as_chunks();
    for [test, result] in pairs {
        let test = test.evaluate(scope, variables)?;
        if subject.as_ref().map_or(test.truth(), |subject| subject.compare(&test).map(Ordering::is_eq)) == Some(true) {
            return result.evaluate(scope, variables);
        }
    }
    default.first().map_or(Ok(Value::Null), |default| default.evaluate(scope, variables))
}

impl Apply {
    fn run<'a>(
        self,
        body: &'a Expr,
        arguments: &'a [Expr],
        scope: &Scope<'a>,
        variables: &mut Vec<Value<'a>>,
    ) -> Outcome<Value<'a>> {
        let elements = match arguments[0].evaluate(scope, variables)? {
            Value::Null => return Ok(Value::Null),
            Value::List(elements) => elements,
            single => vec![single],
        };
        let mut folded = arguments.get(1).map(|start| start.evaluate(scope, variables)).transpose()?;
        let (outer, mut results) = (variables.len(), Vec::new());
        for element in elements {
            variables.extend([element].into_iter().chain(folded.take()));
            let result = body.evaluate(scope, variables)?;
            let (element, holds) = (variables.drain(outer..).next(), result.truth() == Some(true));
            match self {
                Apply::Map => results.push(result),
                Apply::Filter => results.extend(element.filter(|_| holds)),
                Apply::Fold => folded = Some(result),
                Apply::Any | Apply::All if holds == (self == Apply::Any) => return Ok(holds.into()),
                Apply::Any | Apply::All => {}
            }
        }
        Ok(match self {
            Apply::Any | Apply::All => (self == Apply::All).into(),
            _ => folded.unwrap_or(Value::List(results)),
        })
    }
}
