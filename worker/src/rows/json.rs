//! A JSON scanner that finds the wanted top-level fields and checks the rest without building anything.
//!
//! Records of a topic mostly have their keys in one order. So each key remembers the one that came after it last
//! time, and the next key is usually recognised by one comparison, with no parsing and no hashing.

use std::collections::HashMap;

use millrace_common::names::quote;

use super::cell::{Cell, Span, unescape};

pub const MAX_DEPTH: usize = 256;
/// Keys that no column wants are predicted too, up to this many and this long.
const MAX_LEARNT_KEYS: usize = 1000;
const MAX_LEARNT_KEY_BYTES: usize = 200;

/// Stands before an object's first key, and for keys that are not remembered.
const NO_KEY: usize = 0;

struct Key {
    /// `"name":`
    spelling: Spelling,
    /// The slot after the last is a bin for unwanted values.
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
    cells: Vec<Cell>,
    scratch: String,
}

/// Where the next object of a record begins. A record is one object, several in a row, or a list of them.
pub struct Objects {
    next: Option<usize>,
    in_list: bool,
}

impl Objects {
    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }
}

/// What was expected, and at which byte.
struct Syntax(&'static str, usize);

type Scanned<T> = Result<T, Syntax>;

impl Scanner {
    /// The value of `names[n]` goes to slot `n`.
    pub fn new(names: &[&str]) -> Scanner {
        let bin = names.len();
        // The byte 0xFF is in no UTF-8 text, so this key is never recognised.
        let keys = vec![Key { spelling: Spelling::new(&[0xFF]), slot: bin, next: NO_KEY }];
        let mut scanner =
            Scanner { keys, by_name: HashMap::new(), cells: vec![Cell::Null; bin + 1], scratch: String::new() };
        for (slot, name) in names.iter().enumerate() {
            scanner.learn((*name).into(), slot);
        }
        scanner
    }

    /// Of the object that was scanned last. Of a repeated key the last value wins.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Scans a record's first object. The record must be shorter than 4 GiB.
    pub fn first(&mut self, text: &str) -> Result<Objects, String> {
        let start = skip_space(text.as_bytes(), 0);
        let in_list = text.as_bytes().get(start) == Some(&b'[');
        let mut objects = Objects { next: Some(skip_space(text.as_bytes(), start + usize::from(in_list))), in_list };
        self.next(text, &mut objects)?;
        Ok(objects)
    }

    pub fn next(&mut self, text: &str, objects: &mut Objects) -> Result<(), String> {
        let bytes = text.as_bytes();
        let scanned = self.object(text, objects.next.unwrap_or(text.len())).and_then(|end| {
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
        objects.next = scanned.map_err(|Syntax(expected, at)| {
            let found = text.get(at..).filter(|rest| !rest.is_empty()).map_or("its end".to_owned(), quote);
            format!("the record is not a JSON object: at byte {at}, expected {expected} but found {found}")
        })?;
        Ok(())
    }

    /// Returns the position after the object.
    fn object(&mut self, text: &str, start: usize) -> Scanned<usize> {
        let bytes = text.as_bytes();
        self.cells.fill(Cell::Null);
        let mut at = skip_space(bytes, expect(bytes, start, b'{', "{")?);
        if bytes.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        let mut key = NO_KEY;
        loop {
            let predicted = self.keys[key].next;
            let spelling = &self.keys[predicted].spelling;
            (key, at) = if spelling.begins(&bytes[at..]) {
                (predicted, at + spelling.bytes.len())
            } else {
                self.key(text, at, key)?
            };
            at = value(bytes, skip_space(bytes, at), 1, &mut self.cells[self.keys[key].slot])?;
            at = skip_space(bytes, at);
            match bytes.get(at) {
                Some(b',') => at = skip_space(bytes, at + 1),
                Some(b'}') => return Ok(at + 1),
                _ => return Err(Syntax("a comma or }", at)),
            }
        }
    }

    /// Reads a key that was not the predicted one, and its colon.
    #[cold]
    fn key(&mut self, text: &str, at: usize, previous: usize) -> Scanned<(usize, usize)> {
        let (cell, end) = key(text.as_bytes(), at)?;
        let name = match cell {
            Cell::Escaped(span) => {
                unescape(span.of(text), &mut self.scratch);
                self.scratch.as_str()
            }
            plain => plain.text(text, &mut self.scratch).0,
        };
        let bin = self.cells.len() - 1;
        let found = match self.by_name.get(name) {
            Some(known) => *known,
            None if self.keys.len() <= bin + MAX_LEARNT_KEYS && name.len() <= MAX_LEARNT_KEY_BYTES => {
                let name = name.into();
                self.learn(name, bin)
            }
            None => return Ok((NO_KEY, end)),
        };
        self.keys[previous].next = found;
        Ok((found, end))
    }

    fn learn(&mut self, name: Box<str>, slot: usize) -> usize {
        let spelling = Spelling::new(format!("{}:", serde_json::Value::from(&*name)).as_bytes());
        self.by_name.insert(name, self.keys.len());
        self.keys.push(Key { spelling, slot, next: NO_KEY });
        self.keys.len() - 1
    }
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

fn span(start: usize, end: usize) -> Span {
    Span { start: start as u32, end: end as u32 }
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
            *cell = Cell::Number(span(at, end));
        }
        [b'{' | b'[', ..] => {
            end = nested(bytes, at, depth + 1)?;
            *cell = Cell::Nested(span(at, end));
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
                *cell = if escaped { Cell::Escaped(span(start, at)) } else { Cell::Text(span(start, at)) };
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
