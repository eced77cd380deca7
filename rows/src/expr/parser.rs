//! From tokens to a tree. Errors are words that follow the name of the key.

use millrace_common::names::quote;
use millrace_common::table;

use super::eval::{Apply, Expr, Operator};
use super::lexer::{self, Token};
use super::{Value, functions};
use crate::row::Row;

const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 128;

/// Loosest first. Druid has `&&` and `||` on one level.
const LEVELS: [&[(&str, Operator)]; 4] = [
    &[("&&", Operator::And), ("||", Operator::Or)],
    &[
        ("==", Operator::Compare(std::cmp::Ordering::is_eq)),
        ("!=", Operator::Compare(std::cmp::Ordering::is_ne)),
        ("<", Operator::Compare(std::cmp::Ordering::is_lt)),
        ("<=", Operator::Compare(std::cmp::Ordering::is_le)),
        (">", Operator::Compare(std::cmp::Ordering::is_gt)),
        (">=", Operator::Compare(std::cmp::Ordering::is_ge)),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
];

const APPLIED: [(&str, Apply); 5] =
    [("map", Apply::Map), ("filter", Apply::Filter), ("any", Apply::Any), ("all", Apply::All), ("fold", Apply::Fold)];

type Parsed<T = Expr> = Result<T, String>;

struct Parser<'a> {
    text: &'a str,
    /// Reversed.
    tokens: Vec<(usize, Token)>,
    row: &'a mut Row,
    slots: Vec<usize>,
    /// The parameters of the lambdas around this place.
    variables: Vec<String>,
    depth: usize,
}

/// The tree, and the slots that it reads.
pub fn parse(text: &str, row: &mut Row) -> Parsed<(Expr, Vec<usize>)> {
    if text.len() > MAX_BYTES {
        return Err(format!("has {} bytes; use at most {MAX_BYTES}", text.len()));
    }
    let tokens = lexer::tokens(text)?.into_iter().rev().collect();
    let mut parser = Parser { text, tokens, row, slots: Vec::new(), variables: Vec::new(), depth: 0 };
    let root = parser.level(0)?;
    if parser.tokens.is_empty() { Ok((root, parser.slots)) } else { Err(parser.expected("an operator")) }
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        match self.tokens.last() {
            Some((at, _)) => format!("needs {what} at byte {at}, before {}", quote(&self.text[*at..])),
            None => format!("ends too early; it needs {what}"),
        }
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.tokens.pop_if(|(_, token)| matches!(token, Token::Symbol(found) if *found == symbol)).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    fn name(&mut self) -> Parsed<String> {
        match self.tokens.pop_if(|(_, token)| matches!(token, Token::Word(_) | Token::Quoted(_))) {
            Some((_, Token::Word(name) | Token::Quoted(name))) => Ok(name),
            _ => Err(self.expected("a name")),
        }
    }

    /// A chain of one level is flat, so its length adds no depth.
    fn level(&mut self, level: usize) -> Parsed {
        let Some(operators) = LEVELS.get(level) else { return self.deeper(Parser::power) };
        let (first, mut rest) = (self.level(level + 1)?, Vec::new());
        while let Some((_, operator)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            rest.push((*operator, self.level(level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Expr::Chain(Box::new(first), rest) })
    }

    fn deeper(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(format!(
                "is nested over {MAX_DEPTH} levels deep; use case_searched or case_simple for a long choice"
            ));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn power(&mut self) -> Parsed {
        let base = self.unary()?;
        Ok(if self.eat("^") {
            Expr::Chain(Box::new(base), vec![(Operator::Power, self.deeper(Parser::power)?)])
        } else {
            base
        })
    }

    fn unary(&mut self) -> Parsed {
        if self.eat("!") {
            return Ok(Expr::Not(Box::new(self.deeper(Parser::unary)?)));
        }
        if !self.eat("-") {
            return self.operand();
        }
        Ok(match self.deeper(Parser::unary)? {
            Expr::Constant(Value::Long(number @ 0..)) => Expr::Constant(Value::Long(-number)),
            Expr::Constant(Value::Double(number)) => Expr::Constant(Value::Double(-number)),
            other => Expr::Negate(Box::new(other)),
        })
    }

    fn operand(&mut self) -> Parsed {
        if self.eat("(") {
            let inner = self.level(0)?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("[") {
            return functions::call("array", self.list("]")?);
        }
        let is_typed_list = |tokens: &[(usize, Token)]| {
            matches!(
                tokens,
                [.., (_, Token::Symbol("[")), (_, Token::Symbol(">")), (_, Token::Word(_)), (_, Token::Symbol("<"))]
            )
        };
        if let [rest @ .., (_, Token::Word(word))] = &self.tokens[..]
            && word == "ARRAY"
            && is_typed_list(rest)
        {
            self.tokens.pop();
        }
        if is_typed_list(&self.tokens) {
            self.expect("<")?;
            let kind = Expr::Constant(format!("ARRAY<{}>", self.name()?).into());
            self.expect(">").and_then(|()| self.expect("["))?;
            return functions::call("cast", vec![functions::call("array", self.list("]")?)?, kind]);
        }
        match self.tokens.pop_if(|(_, token)| !matches!(token, Token::Symbol(_))) {
            Some((_, Token::Literal(value))) => Ok(Expr::Constant(value)),
            Some((_, Token::Word(name))) if self.eat("(") => self.call(&name),
            Some((_, Token::Word(name) | Token::Quoted(name))) => Ok(self.identifier(&name)),
            _ => Err(self.expected("a value")),
        }
    }

    fn identifier(&mut self, name: &str) -> Expr {
        if let Some(index) = self.variables.iter().rposition(|variable| variable == name) {
            return Expr::Variable(index);
        }
        if name == table::TIME {
            return Expr::Time;
        }
        self.slots.push(self.row.slot(name));
        Expr::Field(self.row.slot(name))
    }

    fn list(&mut self, end: &str) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("a comma or {end}")));
            }
            items.push(self.level(0)?);
        }
        Ok(items)
    }

    fn call(&mut self, name: &str) -> Parsed {
        let Some((name, apply)) = APPLIED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            functions::check_name(name)?;
            return functions::call(name, self.list(")")?);
        };
        let (outer, wanted) = (self.variables.len(), 1 + usize::from(apply == Apply::Fold));
        let bracketed = self.eat("(");
        while self.variables.len() == outer || (bracketed && self.eat(",")) {
            let parameter = self.name()?;
            self.variables.push(parameter);
        }
        if bracketed {
            self.expect(")")?;
        }
        self.expect("->")?;
        let body = Box::new(self.level(0)?);
        let parameters = self.variables.drain(outer..).count();
        self.expect(",")?;
        let arguments = self.list(")")?;
        if (parameters, arguments.len()) != (wanted, wanted) {
            let form = if apply == Apply::Fold { "((x, sum) -> …, list, start)" } else { "((x) -> …, list)" };
            return Err(format!("calls {name} wrongly; write {name}{form}"));
        }
        Ok(Expr::Apply(apply, body, arguments))
    }
}
