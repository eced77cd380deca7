//! What a sequence has read since its last persist: Arrow builders for each time chunk, its rejects and its drops.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::builder::{Float32Builder, Float64Builder, Int64Builder};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::{Field, Schema, SchemaRef};
use millrace_common::kafka::{OwnedRecord, Record};
use millrace_common::names::quote;
use millrace_common::offsets::Partition;
use millrace_common::protocol::{Content, Recipe};
use millrace_common::rejects::RejectsBuilder;
use millrace_common::table::{self, ColumnType};
use millrace_common::time::Interval;

use super::cell::Cell;
use super::texts::Texts;
use crate::task::Tally;

/// What a column of a new chunk takes before it has a value.
const EMPTY_COLUMN_BYTES: u64 = 400;

pub struct Buffer {
    recipe: Arc<Recipe>,
    schema: SchemaRef,
    /// What a row takes apart from its text.
    row_bytes: u64,
    chunks: Vec<Chunk>,
    by_start: BTreeMap<i64, usize>,
    /// The chunk of the last row, which most likely holds the next.
    current: usize,
    rejects: Option<RejectsBuilder>,
    drops: Option<RejectsBuilder>,
}

struct Chunk {
    interval: Interval,

    times: Vec<i64>,
    columns: Vec<Builder>,
    topics: Texts,
    partitions: Vec<i32>,
    offsets: Vec<i64>,
}

enum Builder {
    String(Texts),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
}

impl Buffer {
    pub fn new(recipe: Arc<Recipe>) -> Buffer {
        let width = |kind| if matches!(kind, ColumnType::Long | ColumnType::Double) { 8 } else { 4 };
        let row_bytes = 24 + recipe.columns.iter().map(|column| width(column.dimension.kind)).sum::<u64>();
        let schema = table::segment_schema(&recipe.columns);
        Buffer {
            recipe,
            schema,
            row_bytes,
            chunks: Vec::new(),
            by_start: BTreeMap::new(),
            current: 0,
            rejects: None,
            drops: None,
        }
    }

    /// Appends a whole row. An error tells of the first cell that could not be stored as it came.
    #[expect(clippy::too_many_arguments, reason = "a struct for them would be built for every row")]
    pub(super) fn append(
        &mut self,
        time: i64,
        record: &str,
        cells: &[Cell],
        partition: &Partition,
        offset: i64,
        scratch: &mut String,
        tally: &mut Tally,
    ) -> Result<(), String> {
        if self.chunks.get(self.current).is_none_or(|chunk| !chunk.interval.contains(time)) {
            self.turn_to(time, tally);
        }
        let chunk = &mut self.chunks[self.current];
        let (mut bytes, mut first_loss) = (self.row_bytes + partition.topic.len() as u64, None);
        for (index, (builder, cell)) in chunk.columns.iter_mut().zip(cells).enumerate() {
            if let Some(loss) = builder.append(*cell, record, scratch, &mut bytes) {
                first_loss.get_or_insert((index, loss));
            }
        }
        chunk.times.push(time);
        chunk.partitions.push(partition.number);
        chunk.offsets.push(offset);
        chunk.topics.append(Some(&partition.topic));

        tally.counts.rows += 1;
        tally.memory_bytes += bytes;
        match tally.chunk_rows.last_mut() {
            Some((start, rows)) if *start == chunk.interval.start => *rows += 1,
            _ => tally.chunk_rows.push((chunk.interval.start, 1)),
        }
        first_loss.map_or(Ok(()), |(index, loss)| {
            let (name, value) =
                (quote(&self.recipe.columns[index].dimension.name), cells[index].text(record, scratch).0);
            Err(format!("dimension {name}: {} {loss}", quote(value)))
        })
    }

    fn turn_to(&mut self, time: i64, tally: &mut Tally) {
        let interval = self.recipe.spec.schema.segment_granularity.chunk(time);
        self.current = *self.by_start.entry(interval.start).or_insert_with(|| {
            tally.pieces += 1;
            tally.memory_bytes += EMPTY_COLUMN_BYTES * self.schema.fields().len() as u64;
            self.chunks.push(Chunk {
                interval,

                times: Vec::new(),
                columns: self.recipe.columns.iter().map(|column| Builder::new(column.dimension.kind)).collect(),
                topics: Texts::default(),
                partitions: Vec::new(),
                offsets: Vec::new(),
            });
            self.chunks.len() - 1
        });
    }

    pub(super) fn reject(&mut self, partition: &Partition, record: &impl Record, cause: &str, tally: &mut Tally) {
        tally.counts.rejected += 1;
        tally.memory_bytes += self.rejects.get_or_insert_default().append(partition, record, cause) as u64;
    }

    pub(super) fn drop_record(&mut self, partition: &Partition, offset: i64, cause: &str, tally: &mut Tally) {
        let position = OwnedRecord { offset, ..OwnedRecord::default() };
        tally.counts.dropped += 1;
        tally.memory_bytes += self.drops.get_or_insert_default().append(partition, &position, cause) as u64;
    }

    /// Everything as batches, each with the kind of file that it belongs in.
    pub fn finish(self) -> impl Iterator<Item = (Content, RecordBatch)> {
        let rows =
            self.chunks.into_iter().map(move |chunk| (Content::Rows(chunk.interval), chunk.finish(&self.schema)));
        let others = [(Content::Rejects, self.rejects), (Content::Drops, self.drops)].into_iter();
        rows.chain(others.filter_map(|(content, builder)| {
            Some((content, builder?.finish().expect("the builders follow the schema")))
        }))
    }
}

impl Chunk {
    fn finish(self, schema: &Schema) -> RecordBatch {
        let times = TimestampMicrosecondArray::from(self.times).with_data_type(table::utc_micros());
        let mut arrays: Vec<ArrayRef> = vec![Arc::new(times)];
        arrays.extend(self.columns.into_iter().map(Builder::finish));
        arrays.extend([
            self.topics.finish(),
            Arc::new(Int32Array::from(self.partitions)),
            Arc::new(Int64Array::from(self.offsets)),
        ]);
        // Text may come as a dictionary, which makes no difference to the Parquet schema.
        let fields = schema
            .fields()
            .iter()
            .zip(&arrays)
            .map(|(field, array)| Field::clone(field).with_data_type(array.data_type().clone()));
        RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)
            .expect("every row is appended whole")
    }
}

impl Builder {
    fn new(kind: ColumnType) -> Builder {
        match kind {
            ColumnType::String => Builder::String(Texts::default()),
            ColumnType::Long => Builder::Long(Int64Builder::with_capacity(0)),
            ColumnType::Float => Builder::Float(Float32Builder::with_capacity(0)),
            ColumnType::Double => Builder::Double(Float64Builder::with_capacity(0)),
        }
    }

    /// Appends exactly one value or null, and returns what was lost.
    #[inline(always)]
    fn append(&mut self, cell: Cell, record: &str, scratch: &mut String, bytes: &mut u64) -> Option<&'static str> {
        macro_rules! store {
            ($builder:ident, $coerced:expr) => {{
                let (value, loss) = $coerced;
                $builder.append_option(value);
                loss
            }};
        }
        match self {
            Builder::String(builder) => {
                let (text, loss) = cell.string(record, scratch);
                // As if it were plain, which it may yet become.
                *bytes += text.map_or(0, str::len) as u64;
                builder.append(text);
                loss
            }
            Builder::Long(builder) => store!(builder, cell.long(record, scratch)),
            Builder::Float(builder) => store!(builder, cell.float(record, scratch)),
            Builder::Double(builder) => store!(builder, cell.float(record, scratch)),
        }
    }

    fn finish(self) -> ArrayRef {
        match self {
            Builder::String(texts) => texts.finish(),
            Builder::Long(mut builder) => Arc::new(builder.finish()),
            Builder::Float(mut builder) => Arc::new(builder.finish()),
            Builder::Double(mut builder) => Arc::new(builder.finish()),
        }
    }
}
