//! A JSON scanner that finds the wanted top-level fields and checks the rest without building anything.
//!
//! Records of a topic mostly have their keys in one order. So each key remembers the one that came after it last
//! time, and the next key is usually recognised by one comparison, with no parsing and no hashing.

use foldhash::HashMap;
use millrace_common::names::quote;

use crate::cell::{Cell, Span};
use crate::row::{BIN, Row};

pub const MAX_DEPTH: usize = 256;
/// What a double can be and JSON cannot say.
pub const NON_NUMBERS: [&str; 4] = ["NaN", "Infinity", "+Infinity", "-Infinity"];
/// Keys that no column wants are predicted too, up to this many and this long.
const MAX_LEARNT_KEYS: usize = 1000;
const MAX_LEARNT_KEY_BYTES: usize = 200;

/// Stands before an object's first key, and for keys that are not remembered.
const NO_KEY: usize = 0;

struct Key {
    /// `"name":`
    spelling: Spelling,
    slot: usize,
    next: usize,
}

/// Bytes to look for. Short ones are compared as whole words, which is much quicker than a call to `memcmp`.
struct Spelling {
    bytes: Box<[u8]>,
    words: [u64; WORDS],
    masks: [u64; WORDS],
}

const WORDS: usize = 3;

impl Spelling {
    fn new(bytes: &[u8]) -> Spelling {
        let words = |bytes: &[u8]| {
            std::array::from_fn(|word| {
                u64::from_le_bytes(std::array::from_fn(|at| *bytes.get(word * 8 + at).unwrap_or(&0)))
            })
        };
        Spelling { bytes: bytes.into(), words: words(bytes), masks: words(&vec![0xFF; bytes.len()]) }
    }

    #[inline(always)]
    fn begins(&self, text: &[u8]) -> bool {
        match text.as_chunks::<8>().0.first_chunk::<WORDS>() {
            Some(found) if self.bytes.len() <= WORDS * 8 => {
                (0..WORDS)
                    .fold(0, |differs, at| differs | (u64::from_le_bytes(found[at]) & self.masks[at]) ^ self.words[at])
                    == 0
            }
            _ => text.starts_with(&self.bytes),
        }
    }
}

pub struct Scanner {
    keys: Vec<Key>,
    by_name: HashMap<Box<str>, usize>,
    /// The keys that are remembered only to be skipped.
    unwanted: usize,
    /// Whether a field at the top level may be one of [`NON_NUMBERS`].
    takes_non_numbers: bool,
    scratch: String,
}

/// What is left of a record, which is one object, several in a row, or a list of them.
#[derive(Clone, Copy, Default)]
pub struct Objects {
    pub next: Option<usize>,
    end: usize,
    in_list: bool,
}

impl Objects {
    pub fn within(text: &str, part: std::ops::Range<usize>) -> Objects {
        let bytes = &text.as_bytes()[..part.end];
        let start = skip_space(bytes, part.start);
        let in_list = bytes.get(start) == Some(&b'[');
        Objects { next: Some(skip_space(bytes, start + usize::from(in_list))), end: part.end, in_list }
    }
}

/// What was expected, and at which byte.
struct Syntax(&'static str, usize);

type Scanned<T> = Result<T, Syntax>;

impl Scanner {
    pub fn new(takes_non_numbers: bool) -> Scanner {
        // The byte 0xFF is in no UTF-8 text, so this key is never recognised.
        let keys = vec![Key { spelling: Spelling::new(&[0xFF]), slot: BIN, next: NO_KEY }];
        Scanner { keys, by_name: HashMap::default(), unwanted: 0, takes_non_numbers, scratch: String::new() }
    }

    /// Scans the next object of the row's text into its cells. Of a repeated key the last value wins.
    pub fn next(&mut self, row: &mut Row, objects: &mut Objects) -> Result<(), String> {
        let all = std::mem::take(&mut row.text);
        let (text, start) = (&all[..objects.end], objects.next.take().unwrap_or(objects.end));
        let bytes = text.as_bytes();
        let scanned = self.object(text, start, row).and_then(|end| {
            row.whole = Some(Span::new(start, end));
            let at = skip_space(bytes, end);
            match bytes.get(at) {
                None if !objects.in_list => Ok(None),
                _ if !objects.in_list => Ok(Some(at)),
                Some(b',') => Ok(Some(skip_space(bytes, at + 1))),
                Some(b']') if skip_space(bytes, at + 1) == bytes.len() => Ok(None),
                Some(b']') => Err(Syntax("the end of the record", skip_space(bytes, at + 1))),
                _ => Err(Syntax("a comma or ]", at)),
            }
        });
        let scanned = scanned.map_err(|syntax| format!("the record is not a JSON object: {}", syntax.describe(text)));
        row.text = all;
        objects.next = scanned?;
        Ok(())
    }

    /// Returns the position after the object.
    fn object(&mut self, text: &str, start: usize, row: &mut Row) -> Scanned<usize> {
        let bytes = text.as_bytes();
        let mut at = skip_space(bytes, expect(bytes, start, b'{', "{")?);
        if bytes.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        let mut key = NO_KEY;
        loop {
            let predicted = self.keys[key].next;
            let Key { spelling, slot, .. } = &self.keys[predicted];
            (key, at) = if spelling.begins(&bytes[at..]) {
                (predicted, field(bytes, at + spelling.bytes.len(), self.takes_non_numbers, &mut row.cells[*slot])?)
            } else {
                self.unpredicted(text, at, key, row)?
            };
            at = skip_space(bytes, at);
            match bytes.get(at) {
                Some(b',') => at = skip_space(bytes, at + 1),
                Some(b'}') => return Ok(at + 1),
                _ => return Err(Syntax("a comma or }", at)),
            }
        }
    }

    /// Reads a key that was not the predicted one, and its value.
    #[inline(never)]
    fn unpredicted(&mut self, text: &str, at: usize, previous: usize, row: &mut Row) -> Scanned<(usize, usize)> {
        let (name, colon) = key(text.as_bytes(), at)?;
        let mut cell = Cell::Null;
        let end = field(text.as_bytes(), colon, self.takes_non_numbers, &mut cell)?;
        let name = name.text(text, &mut self.scratch).0;
        let found = match self.by_name.get(name) {
            Some(known) => *known,
            None => match row.place(name) {
                None => {
                    cell.write_member(name, text, &mut row.overflow);
                    return Ok((NO_KEY, end));
                }
                Some(BIN) if self.unwanted == MAX_LEARNT_KEYS || name.len() > MAX_LEARNT_KEY_BYTES => {
                    return Ok((NO_KEY, end));
                }
                Some(slot) => {
                    let spelling = Spelling::new(format!("{}:", serde_json::Value::from(name)).as_bytes());
                    self.unwanted += usize::from(slot == BIN);
                    self.by_name.insert(name.into(), self.keys.len());
                    self.keys.push(Key { spelling, slot, next: NO_KEY });
                    self.keys.len() - 1
                }
            },
        };
        row.cells[self.keys[found].slot] = cell;
        self.keys[previous].next = found;
        Ok((found, end))
    }
}

impl Syntax {
    fn describe(self, text: &str) -> String {
        let Syntax(expected, at) = self;
        let rest = text.get(at..).filter(|rest| !rest.is_empty());
        let is_non_number = non_number(text.as_bytes().get(at..).unwrap_or_default()).is_some();
        let hint = if is_non_number { "; to take that, set ALLOW_NON_NUMERIC_NUMBERS in featureSpec" } else { "" };
        format!("at byte {at}, expected {expected} but found {}{hint}", rest.map_or("its end".to_owned(), quote))
    }
}

pub fn non_number(bytes: &[u8]) -> Option<&'static str> {
    NON_NUMBERS.into_iter().find(|word| bytes.starts_with(word.as_bytes()))
}

/// The one value that a text is.
pub fn parse(text: &str) -> Result<Cell, String> {
    let (bytes, mut cell) = (text.as_bytes(), Cell::Null);
    let end = value(bytes, skip_space(bytes, 0), 0, &mut cell).map(|end| skip_space(bytes, end));
    let whole = end.and_then(|end| if end == bytes.len() { Ok(cell) } else { Err(Syntax("the end", end)) });
    whole.map_err(|syntax| syntax.describe(text))
}

/// The keys and values of an object that is valid JSON, or the elements of a list, with null for keys.
pub fn children(text: &str, parent: Span) -> impl Iterator<Item = (Cell, Cell)> + '_ {
    let bytes = &text.as_bytes()[..parent.end as usize];
    let (mut at, is_object) = (parent.start as usize, parent.of(text).starts_with('{'));
    std::iter::from_fn(move || {
        let (mut name, mut cell) = (Cell::Null, Cell::Null);
        at = skip_space(bytes, Some(at + 1).filter(|next| *next < bytes.len())?);
        if is_object {
            (name, at) = key(bytes, at).ok()?;
        }
        at = skip_space(bytes, field(bytes, at, true, &mut cell).ok()?);
        Some((name, cell))
    })
}

pub fn write_string(text: &str, output: &mut String) {
    if next_special(text.as_bytes(), 0) == text.len() {
        output.extend(["\"", text, "\""]);
    } else {
        output.push_str(&serde_json::Value::from(text).to_string());
    }
}

/// Turns the comma after the last member of a list or an object into its end.
pub fn close(output: &mut String, bracket: char) {
    output.truncate(output.len() - usize::from(output.ends_with(',')));
    output.push(bracket);
}

#[inline(always)]
fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = bytes.get(at)
        && byte <= b' '
        && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
    {
        at += 1;
    }
    at
}

#[inline(always)]
fn expect(bytes: &[u8], at: usize, byte: u8, name: &'static str) -> Scanned<usize> {
    if bytes.get(at) == Some(&byte) { Ok(at + 1) } else { Err(Syntax(name, at)) }
}

#[inline(always)]
fn field(bytes: &[u8], at: usize, takes_non_numbers: bool, cell: &mut Cell) -> Scanned<usize> {
    let at = skip_space(bytes, at);
    value(bytes, at, 1, cell).or_else(|syntax| {
        let word = non_number(&bytes[at..]).filter(|_| takes_non_numbers).ok_or(syntax)?;
        *cell = Cell::Number(Span::new(at, at + word.len()));
        Ok(at + word.len())
    })
}

fn key(bytes: &[u8], at: usize) -> Scanned<(Cell, usize)> {
    let mut name = Cell::Null;
    let end = string(bytes, expect(bytes, at, b'"', "a key in double quotes")?, &mut name)?;
    Ok((name, expect(bytes, skip_space(bytes, end), b':', "a colon")?))
}

/// The cell is written in place: returning it beside the position costs a tenth of the scanner's time.
#[inline(always)]
fn value(bytes: &[u8], at: usize, depth: usize, cell: &mut Cell) -> Scanned<usize> {
    let end;
    match &bytes[at..] {
        [b'"', ..] => end = string(bytes, at + 1, cell)?,
        [b'n', b'u', b'l', b'l', ..] => (*cell, end) = (Cell::Null, at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => (*cell, end) = (Cell::Boolean(false), at + 5),
        [b't', b'r', b'u', b'e', ..] => (*cell, end) = (Cell::Boolean(true), at + 4),
        [b'-' | b'0'..=b'9', ..] => {
            end = number(bytes, at)?;
            *cell = Cell::Number(Span::new(at, end));
        }
        [b'{' | b'[', ..] => {
            end = nested(bytes, at, depth + 1)?;
            *cell = Cell::Nested(Span::new(at, end));
        }
        _ => return Err(Syntax("a value", at)),
    }
    Ok(end)
}

/// From just after the opening quote.
#[inline(always)]
fn string(bytes: &[u8], start: usize, cell: &mut Cell) -> Scanned<usize> {
    let (mut at, mut escaped) = (start, false);
    loop {
        at = next_special(bytes, at);
        match &bytes[at..] {
            [b'"', ..] => {
                *cell = if escaped { Cell::Escaped(Span::new(start, at)) } else { Cell::Text(Span::new(start, at)) };
                return Ok(at + 1);
            }
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', digits @ ..] if digits.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) => {
                at += 6
            }
            [b'\\', ..] => return Err(Syntax("a valid escape", at)),
            _ => return Err(Syntax("a closing quote", at)),
        }
        escaped = true;
    }
}

/// The first quote, backslash or control character, or the end. Looks at eight bytes at a time.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 0xFF;
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        // A subtraction sets a byte's top bit if the byte was below the amount. Borrows only spoil later bytes.
        let quotes = (word ^ (ONES * u64::from(b'"'))).wrapping_sub(ONES);
        let backslashes = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let controls = word.wrapping_sub(ONES * 0x20);
        let found = (quotes | backslashes | controls) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

#[inline(always)]
fn number(bytes: &[u8], start: usize) -> Scanned<usize> {
    let digits = |from: usize| match bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => Err(Syntax("a digit", from)),
        count => Ok(from + count),
    };
    let first = start + usize::from(bytes[start] == b'-');
    let mut at = if bytes.get(first) == Some(&b'0') { first + 1 } else { digits(first)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}

/// Checks a list or an object, and returns the position after it.
fn nested(bytes: &[u8], start: usize, depth: usize) -> Scanned<usize> {
    if depth > MAX_DEPTH {
        return Err(Syntax("at most 256 levels of nesting", start));
    }
    let is_object = bytes[start] == b'{';
    let (close, expected) = if is_object { (b'}', "a comma or }") } else { (b']', "a comma or ]") };
    let mut at = skip_space(bytes, start + 1);
    if bytes.get(at) == Some(&close) {
        return Ok(at + 1);
    }
    loop {
        if is_object {
            at = skip_space(bytes, key(bytes, at)?.1);
        }
        at = skip_space(bytes, value(bytes, at, depth, &mut Cell::Null)?);
        if bytes.get(at) != Some(&b',') {
            return expect(bytes, at, close, expected);
        }
        at = skip_space(bytes, at + 1);
    }
}
