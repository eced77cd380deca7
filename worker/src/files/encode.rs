//! Encoding a batch as a piece: a Parquet file of one row group.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use millrace_common::table;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;
use zstd::bulk::Compressor;

use super::coded;

/// The version of the layout of segments and of files of rejects, in each file's footer.
const FORMAT: (&str, &str) = ("millrace.format", "1");
const SAMPLE_ROWS: usize = 1024;

pub fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT.0.into(), FORMAT.1.to_owned())]))
}

pub struct Encoder(Compressor<'static>);

impl Encoder {
    pub fn new() -> std::io::Result<Encoder> {
        Compressor::new(ZstdLevel::default().compression_level()).map(Encoder)
    }

    /// One Parquet file of one row group.
    pub fn piece(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        // Arrow's own schema is left out of the footer: readers should see the plain Parquet types.
        let options = ArrowWriterOptions::new().with_properties(properties_for(batch)).with_skip_arrow_metadata(true);
        let (mut file, factory) =
            ArrowWriter::try_new_with_options(Vec::with_capacity(batch.num_rows() * 64), batch.schema(), options)?
                .into_serialized_writer()?;
        let descriptors = file.schema_descr().columns().to_vec();
        let (mut leaves, mut row_group) =
            (factory.create_column_writers(0)?.into_iter().zip(descriptors), file.next_row_group()?);

        // A column at a time, so that only one dictionary and one compressor are in memory and in the cache.
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(column) = column.as_dictionary_opt()
                && let Some((_, descriptor)) = leaves.next()
            {
                let (bytes, closed) = coded::column_chunk(column, descriptor, &mut self.0)?;
                row_group.append_column(&bytes, closed)?;
                continue;
            }
            for (values, (mut writer, _)) in compute_leaves(field, column)?.iter().zip(&mut leaves) {
                writer.write(values)?;
                writer.close()?.append_to_row_group(&mut row_group)?;
            }
        }
        row_group.close()?;
        file.into_inner()
    }
}

fn properties_for(batch: &RecordBatch) -> WriterProperties {
    // Pages that fit the cache are copied and compressed more cheaply.
    let mut properties = properties().set_data_page_size_limit(256 << 10);
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        if [table::TIME, table::OFFSET].contains(&field.name().as_str()) {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        } else if !rarely_repeats(column) {
            continue;
        }
        properties = properties.set_column_dictionary_enabled(path(), false);
    }
    properties.build()
}

/// Whether a dictionary would cost more than it saves.
fn rarely_repeats(column: &dyn Array) -> bool {
    match column.as_string_opt::<i32>() {
        Some(texts) => texts.iter().take(SAMPLE_ROWS).collect::<HashSet<_>>().len() > texts.len().min(SAMPLE_ROWS) / 2,
        None => *column.data_type() == DataType::Binary,
    }
}
