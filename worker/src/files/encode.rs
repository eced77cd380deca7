//! Encoding a batch as a piece: a Parquet file of one row group.

use arrow_array::RecordBatch;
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

use super::columns;
use super::pages::{Pages, Scratch};

/// The version of the layout of segments and of files of rejects, in each file's footer.
const FORMAT: (&str, &str) = ("millrace.format", "1");
/// These rise in small steps.
const DELTA_CODED: [&str; 2] = [table::TIME, table::OFFSET];

pub fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT.0.into(), FORMAT.1.to_owned())]))
}

/// Writes Parquet as every file of millrace is written.
pub struct Encoder(Scratch);

impl Encoder {
    pub fn new() -> std::io::Result<Encoder> {
        Compressor::new(ZstdLevel::default().compression_level())
            .map(|zstd| Encoder(Scratch { zstd, body: Vec::new() }))
    }

    /// One Parquet file of one row group.
    pub fn piece(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        // Arrow's own schema is left out of the footer: readers should see the plain Parquet types.
        let options = ArrowWriterOptions::new().with_properties(properties_for(batch)).with_skip_arrow_metadata(true);
        let (mut file, factory) =
            ArrowWriter::try_new_with_options(Vec::with_capacity(batch.num_rows() * 64), batch.schema(), options)?
                .into_serialized_writer()?;
        let descriptors = file.schema_descr().columns().to_vec();
        let mut leaves = factory.create_column_writers(0)?.into_iter().zip(descriptors).peekable();
        let mut row_group = file.next_row_group()?;

        // A column at a time, so that only one dictionary and one compressor are in memory and in the cache.
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some((_, descriptor)) = leaves.peek().filter(|_| !DELTA_CODED.contains(&field.name().as_str()))
                && let mut pages = Pages::new(descriptor.clone(), &mut self.0)
                && let Some(statistics) = columns::write(column, &mut pages)?
            {
                let (bytes, closed) = pages.finish(statistics)?;
                row_group.append_column(&bytes, closed)?;
                leaves.next();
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
    for field in batch.schema_ref().fields() {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        if DELTA_CODED.contains(&field.name().as_str()) {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        } else if *field.data_type() != DataType::Binary {
            continue;
        }
        properties = properties.set_column_dictionary_enabled(path(), false);
    }
    properties.build()
}
