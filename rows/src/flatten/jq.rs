//! jq, through jaq. A program runs on a task's thread and cannot be interrupted, so whatever can loop without end,
//! or reach outside the record, is refused.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::Val;
use millrace_common::names::quote;

use super::path::{self, Step};

const REFUSED: [&str; 21] = [
    "combinations",
    "debug",
    "env",
    "halt",
    "halt_error",
    "input",
    "inputs",
    "localtime",
    "now",
    "range",
    "recurse",
    "repeat",
    "stderr",
    "strflocaltime",
    "until",
    "walk",
    "while",
    "debug_empty",
    "stderr_empty",
    "tobytes",
    "transpose",
];
/// jq's `*` also repeats a string, as often as a record says.
const PRODUCT: &str = r#"def product($a; $b): if ($a | isstring) or ($b | isstring) then error("a string cannot be multiplied") else $a * $b end;"#;
const MAX_DEPTH: usize = 100;

pub struct Jq(jaq_core::Filter<data::JustLut<Val>>);

/// The steps of a program that is nothing but a path.
pub fn plain_path(program: &str) -> Option<Vec<Step>> {
    let (steps, rest) = path::steps(program);
    let is_word =
        |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !key.starts_with(char::is_numeric);
    let is_plain = rest.is_empty()
        && !program.contains('\'')
        && steps.iter().all(|step| !matches!(step, Step::Key(key) if !is_word(key)));
    (is_plain && !steps.is_empty()).then_some(steps)
}

impl Jq {
    /// The error is words that follow the quoted program.
    pub fn new(program: &str) -> Result<Jq, String> {
        let arena = Arena::default();
        // Before it is parsed, since a chain of prefixes nests without brackets.
        if program.matches('-').count() + program.matches("try").count() + program.matches("if").count() > MAX_DEPTH {
            return Err("is too long; split it".into());
        }
        let mut body = load::parse(program, |parser| parser.term()).ok_or("is not a jq program; check its syntax")?;
        tame(&mut body, 0)?;
        let own = load::parse(PRODUCT, |parser| parser.defs()).into_iter().flatten();
        let builtin = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).chain(own);
        let mut definitions: Vec<Def<&str>> = builtin.collect::<Vec<_>>();
        definitions.push(Def { name: "field", args: Vec::new(), body });
        let modules = Loader::new(definitions)
            .load(&arena, File { code: "field", path: () })
            .map_err(|_| "is not a jq program")?;
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        Compiler::default().with_funs(functions).compile(modules).map(Jq).map_err(|errors| {
            let name = errors.iter().flat_map(|(_, errors)| errors).map(|(name, _)| *name).next();
            format!("uses {}, which is not defined with that many arguments", quote(name.unwrap_or_default()))
        })
    }

    /// The first result, as in Druid.
    pub fn run(&self, input: &str) -> Result<String, String> {
        let input = jaq_json::read::parse_single(input.as_bytes()).map_err(|error| error.to_string())?;
        let context = Ctx::<data::JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        match self.0.id.run((context, input)).next() {
            None => Ok("null".into()),
            Some(Ok(value)) => Ok(value.to_string()),
            Some(Err(stop)) => Err(format!(
                "jq fails with {}",
                quote(&stop.get_err().map(|error| error.to_string()).unwrap_or_default())
            )),
        }
    }
}

fn tame(term: &mut Term<&str>, depth: usize) -> Result<(), String> {
    let refuse = |what: &str| {
        Err(format!("uses {what}, which is not supported; it could run without end or reach outside the record"))
    };
    let children: Vec<&mut Term<&str>> = match term {
        _ if depth > MAX_DEPTH => return Err("is too long; split it".into()),
        Term::Def(..) => return refuse("def"),
        Term::Fold(name, ..) => return refuse(name),
        Term::Label(..) | Term::Break(_) => return refuse("label"),
        Term::Call(name, _) if REFUSED.contains(name) => return refuse(name),
        Term::BinOp(_, BinaryOp::UpdateMath(Math::Mul), _) => return refuse("*="),
        Term::BinOp(left, BinaryOp::Math(Math::Mul), right) => {
            *term = Term::Call("product", vec![std::mem::take(left), std::mem::take(right)]);
            return tame(term, depth);
        }
        Term::Id | Term::Recurse | Term::Num(_) | Term::Var(_) => Vec::new(),
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Str(_, parts) => {
            parts.iter_mut().filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None }).collect()
        }
        Term::Arr(inner) => inner.as_deref_mut().into_iter().collect(),
        Term::Obj(entries) => {
            entries.iter_mut().flat_map(|(key, value)| [Some(key), value.as_mut()]).flatten().collect()
        }
        Term::Neg(inner) => vec![inner],
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, right].into_iter().chain(keys_of(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![left, right],
        Term::TryCatch(tried, caught) => [Some(&mut **tried), caught.as_deref_mut()].into_iter().flatten().collect(),
        Term::IfThenElse(cases, other) => {
            cases.iter_mut().flat_map(|(test, then)| [test, then]).chain(other.as_deref_mut()).collect()
        }
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            indexes.flatten().chain([&mut **start]).collect()
        }
    };
    children.into_iter().try_for_each(|child| tame(child, depth + 1))
}

fn keys_of<'a, 's>(pattern: &'a mut Pattern<&'s str>) -> Vec<&'a mut Term<&'s str>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(inner) => inner.iter_mut().flat_map(keys_of).collect(),
        Pattern::Obj(entries) => {
            entries.iter_mut().flat_map(|(key, inner)| keys_of(inner).into_iter().chain([key])).collect()
        }
    }
}
