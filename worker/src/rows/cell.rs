//! One value of a record, as a place in its text, and what it is as each column type.

use millrace_common::decimal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub fn of(self, text: &str) -> &str {
        &text[self.start as usize..self.end as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// Null or absent.
    Null,
    Boolean(bool),
    Number(Span),
    /// Without its quotes.
    Text(Span),
    /// Text with escapes, which the scanner has found well-formed.
    Escaped(Span),
    /// A list or an object.
    Nested(Span),
}

/// What is stored, and what was lost on the way, as words that follow the quoted value.
pub type Coerced<T> = (Option<T>, Option<&'static str>);

impl Cell {
    /// Numbers, lists and objects keep their JSON text. The flag tells that an escape stood for no character.
    #[inline(always)]
    pub fn text<'a>(self, record: &'a str, scratch: &'a mut String) -> (&'a str, bool) {
        match self {
            Cell::Text(span) | Cell::Number(span) | Cell::Nested(span) => (span.of(record), false),
            Cell::Boolean(true) => ("true", false),
            Cell::Boolean(false) => ("false", false),
            Cell::Null => ("null", false),
            Cell::Escaped(span) => {
                let replaced = unescape(span.of(record), scratch);
                (scratch, replaced)
            }
        }
    }

    #[inline(always)]
    pub fn string<'a>(self, record: &'a str, scratch: &'a mut String) -> Coerced<&'a str> {
        if self == Cell::Null {
            return (None, None);
        }
        let (text, replaced) = self.text(record, scratch);
        (Some(text), replaced.then_some("has half a surrogate pair, which is stored as U+FFFD"))
    }

    #[inline(always)]
    pub fn long(self, record: &str, scratch: &mut String) -> Coerced<i64> {
        const LOST: Coerced<i64> = (None, Some("is not a whole number of 64 bits, so the cell is null"));
        let text = match self {
            Cell::Null => return (None, None),
            Cell::Boolean(flag) => return (Some(flag.into()), None),
            Cell::Nested(_) => return LOST,
            _ => self.text(record, scratch).0,
        };
        if let Ok(number) = text.parse() {
            return (Some(number), None);
        }
        match decimal::scaled(text, 0).and_then(|whole| Some((i64::try_from(whole.value).ok()?, whole.exact))) {
            Some((number, true)) => (Some(number), None),
            Some((number, false)) if matches!(self, Cell::Number(_)) => {
                (Some(number), Some("lost its fraction; declare the dimension as a double"))
            }
            _ => LOST,
        }
    }

    /// For `f32` and `f64`. Parsing straight into the column's type rounds once.
    pub fn float<F>(self, record: &str, scratch: &mut String) -> Coerced<F>
    where
        F: std::str::FromStr + Into<f64> + Copy,
    {
        let text = match self {
            Cell::Null => return (None, None),
            Cell::Boolean(_) | Cell::Nested(_) => "",
            _ => self.text(record, scratch).0,
        };
        let spelt_out = || matches!(text, "NaN" | "Infinity" | "+Infinity" | "-Infinity");
        match text.parse::<F>() {
            Ok(number) if number.into().is_finite() || spelt_out() => (Some(number), None),
            _ => (None, Some("is not a number that the column can hold, so the cell is null")),
        }
    }
}

/// Returns whether half a surrogate pair had to be replaced.
pub fn unescape(mut rest: &str, text: &mut String) -> bool {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut replaced = false;
    text.clear();
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let (character, length) = match (rest.as_bytes()[1], unit(rest)) {
            (_, Some(first)) => match char::decode_utf16([first].into_iter().chain(unit(&rest[6..]))).next() {
                Some(Ok(character)) => (character, 6 * character.len_utf16()),
                _ => {
                    replaced = true;
                    (char::REPLACEMENT_CHARACTER, 6)
                }
            },
            (b'b', _) => ('\u{8}', 2),
            (b'f', _) => ('\u{c}', 2),
            (b'n', _) => ('\n', 2),
            (b'r', _) => ('\r', 2),
            (b't', _) => ('\t', 2),
            (itself, _) => (itself.into(), 2),
        };
        text.push(character);
        rest = &rest[length..];
    }
    text.push_str(rest);
    replaced
}
