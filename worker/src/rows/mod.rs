//! From a Kafka record to rows in Arrow builders, with no tree and no allocation on the way.
//!
//! Each record becomes rows, a reject or a counted drop. One that loses a cell becomes rows and a reject.

mod buffer;
mod cell;
mod json;
#[cfg(test)]
pub mod tests;
mod texts;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use buffer::Buffer;
use cell::Cell;
use json::Scanner;
use millrace_common::kafka::Record;
use millrace_common::names::quote;
use millrace_common::offsets::Partition;
use millrace_common::protocol::Recipe;
use millrace_common::time::Granularity;

use crate::task::{Tally, most_pieces};

/// A larger record is kept as a reject, unread.
pub const MAX_RECORD_BYTES: usize = 32 << 20;
/// The most cells that the objects of one record may fill.
const MAX_RECORD_CELLS: usize = 4_000_000;

/// What went wrong with a record.
pub struct Fault {
    pub cause: String,
    /// Whether it gave rows all the same.
    pub stored: bool,
}

/// Decodes records under one version of a spec.
pub struct Decoder {
    recipe: Arc<Recipe>,
    scanner: Scanner,
    time_slot: usize,
    scratch: String,
}

impl Decoder {
    pub fn new(recipe: Arc<Recipe>) -> Decoder {
        // A column's slot is its index. The timestamp shares one if it is a dimension too.
        let mut names: Vec<&str> = recipe.columns.iter().map(|column| column.dimension.name.as_str()).collect();
        let time = recipe.spec.schema.timestamp.column.as_str();
        let time_slot = names.iter().position(|name| *name == time).unwrap_or(names.len());
        names.extend((time_slot == names.len()).then_some(time));
        Decoder { scanner: Scanner::new(&names), time_slot, scratch: String::new(), recipe }
    }

    pub fn decode(
        &mut self,
        partition: &Partition,
        record: &impl Record,
        buffer: &mut Buffer,
        tally: &mut Tally,
    ) -> Option<Fault> {
        tally.counts.records += 1;
        let Some(value) = record.value() else {
            buffer.drop_record(partition, record.offset(), "tombstone", tally);
            return None;
        };
        tally.counts.bytes += value.len() as u64;
        let rows_before = tally.counts.rows;
        let cause = self.append_rows(partition, record, value, buffer, tally).err();
        let stored = tally.counts.rows > rows_before;
        tally.counts.stored += u64::from(stored);
        match &cause {
            Some(cause) => {
                tally.counts.coerced += u64::from(stored);
                buffer.reject(partition, record, cause, tally);
            }
            None if stored => {}
            None => buffer.drop_record(partition, record.offset(), "outside the time window", tally),
        }
        cause.map(|cause| Fault { cause, stored })
    }

    /// An error before the first row voids the record. One after it tells of a lost cell.
    fn append_rows(
        &mut self,
        partition: &Partition,
        record: &impl Record,
        value: &[u8],
        buffer: &mut Buffer,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let text = as_text(value)?;
        let mut objects = self.scanner.first(text)?;
        if !objects.is_done() {
            self.check_all(text)?;
            objects = self.scanner.first(text)?;
        }
        let (window, mut lost_cell) = (self.time_window(record), Ok(()));
        let (mut any_inside, mut any_outside) = (false, false);
        loop {
            let time = self.time(text)?;
            if window.contains(&time) {
                let (time, cells) = (self.truncate(time), self.scanner.cells());
                let appended = buffer.append(time, text, cells, partition, record.offset(), &mut self.scratch, tally);
                (lost_cell, any_inside) = (lost_cell.and(appended), true);
            } else {
                any_outside = true;
            }
            if objects.is_done() {
                let partly_dropped = "some of the record's objects lie outside the time window, and are not stored";
                return if any_inside && any_outside { Err(partly_dropped.into()) } else { lost_cell };
            }
            self.scanner.next(text, &mut objects)?;
        }
    }

    /// Looks through a record of several objects, so that it is stored whole or not at all.
    fn check_all(&mut self, text: &str) -> Result<(), String> {
        let most_chunks = most_pieces(&self.recipe);
        let most_rows = MAX_RECORD_CELLS / (self.recipe.columns.len() + 4);
        let (mut objects, mut chunks) = (self.scanner.first(text)?, std::collections::HashSet::new());
        for _ in 0..most_rows {
            let time = self.time(text)?;
            chunks.insert(self.recipe.spec.schema.segment_granularity.chunk(self.truncate(time)).start);
            if chunks.len() as u64 > most_chunks {
                return Err(format!("the record's rows span over {most_chunks} time chunks; send them in several"));
            }
            if objects.is_done() {
                return Ok(());
            }
            self.scanner.next(text, &mut objects)?;
        }
        Err(format!("the record holds over {most_rows} objects; send them in several records"))
    }

    fn time(&mut self, text: &str) -> Result<i64, String> {
        let (spec, cell) = (&self.recipe.spec.schema.timestamp, self.scanner.cells()[self.time_slot]);
        let parsed = match cell {
            Cell::Null => {
                let missing = || format!("the timestamp {} is missing; see timestampSpec.column", quote(&spec.column));
                return spec.missing_value.ok_or_else(missing);
            }
            Cell::Number(span) => spec.format.number(span.of(text)),
            Cell::Text(_) | Cell::Escaped(_) => spec.format.text(cell.text(text, &mut self.scratch).0),
            Cell::Boolean(_) | Cell::Nested(_) => Err("is neither text nor a number"),
        };
        parsed.map_err(|cause| format!("the timestamp {} {cause}", quote(cell.text(text, &mut self.scratch).0)))
    }

    fn truncate(&self, time: i64) -> i64 {
        match self.recipe.spec.schema.query_granularity {
            Granularity::NONE => time,
            granularity => granularity.chunk(time).start,
        }
    }

    /// Measured from the record's own timestamp, so that every replica and every replay decides alike.
    fn time_window(&self, record: &impl Record) -> RangeInclusive<i64> {
        let io = &self.recipe.spec.io;
        let shifted = |period: Option<std::time::Duration>, sign: i64| {
            let micros = i64::try_from(period?.as_micros()).unwrap_or(i64::MAX);
            Some(record.timestamp_millis()?.saturating_mul(1000).saturating_add(sign * micros))
        };
        io.late_before.or(shifted(io.late_period, -1)).unwrap_or(i64::MIN)
            ..=shifted(io.early_period, 1).unwrap_or(i64::MAX)
    }
}

fn as_text(value: &[u8]) -> Result<&str, String> {
    if value.len() > MAX_RECORD_BYTES {
        return Err(format!("the record has {} bytes, and the limit is {MAX_RECORD_BYTES}", value.len()));
    }
    let text = simdutf8::basic::from_utf8(value).map_err(|_| {
        let at = std::str::from_utf8(value).err().map_or(0, |error| error.valid_up_to());
        format!("the record is not UTF-8: byte {at} is 0x{:02x}; send UTF-8 JSON", value[at])
    })?;
    Ok(text.strip_prefix('\u{FEFF}').unwrap_or(text))
}
