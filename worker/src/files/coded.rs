//! Writing a column that already has its dictionary. The parquet crate would spell every value out and hash it again.

use arrow_array::cast::AsArray;
use arrow_array::{Array, UInt16DictionaryArray};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

const PAGE_ROWS: usize = 32_768;

/// The chunk of an optional text column: a dictionary page, then pages of keys.
pub fn column_chunk(
    column: &UInt16DictionaryArray,
    descriptor: ColumnDescPtr,
    zstd: &mut Compressor<'_>,
) -> Result<(Bytes, ColumnCloseResult)> {
    let (keys, words) = (column.keys(), column.values().as_string::<i32>());
    let mut output = TrackedWrite::new(Vec::new());
    let (mut pages, mut unpacked_bytes) = (SerializedPageWriter::new(&mut output), 0);
    let mut write = |body: &[u8], page: &dyn Fn(Bytes) -> Page| {
        let written = pages.write_page(CompressedPage::new(page(zstd.compress(body)?.into()), body.len()))?;
        unpacked_bytes += written.uncompressed_size as i64;
        Result::<_>::Ok(written)
    };

    let mut body = Vec::new();
    for word in words.iter().flatten() {
        body.extend((word.len() as u32).to_le_bytes());
        body.extend(word.as_bytes());
    }
    let num_values = words.len() as u32;
    let dictionary =
        write(&body, &|buf| Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false })?;

    // A slice of a column has the whole dictionary, so its bounds come from the words that it uses.
    let (mut used, mut index) = (vec![false; words.len()], OffsetIndexBuilder::new());
    let width = (usize::BITS - words.len().saturating_sub(1).leading_zeros()).max(1);
    for first in (0..keys.len()).step_by(PAGE_ROWS) {
        let page = keys.slice(first, PAGE_ROWS.min(keys.len() - first));
        let present: Vec<u16> = match page.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => nulls.valid_indices().map(|row| page.values()[row]).collect(),
            None => page.values().to_vec(),
        };
        present.iter().for_each(|key| used[usize::from(*key)] = true);
        body = levels(&page);
        body.push(width as u8);
        pack(&present, width, &mut body);
        let written = write(&body, &|buf| Page::DataPage {
            buf,
            num_values: page.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        index.append_row_count(page.len() as i64);
        index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
    }

    let used = || words.iter().flatten().zip(&used).filter(|(_, used)| **used).map(|(word, _)| word);
    let (least, most) = (used().min().map(ByteArray::from), used().max().map(ByteArray::from));
    let bytes = Bytes::from(output.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(descriptor)
        .set_compression(Compression::ZSTD(Default::default()))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(keys.len() as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(unpacked_bytes)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(dictionary.bytes_written as i64)
        .set_statistics(Statistics::byte_array(least, most, None, Some(keys.null_count() as u64), false))
        .build()?;
    let (bytes_written, rows_written, offset_index) = (bytes.len() as u64, keys.len() as u64, Some(index.build()));
    Ok((
        bytes,
        ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index,
        },
    ))
}

/// Which rows have a value, after their length. Arrow's bitmap is already packed as Parquet packs them.
fn levels(page: &dyn Array) -> Vec<u8> {
    let mut levels = vec![0; 4];
    match page.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            let bytes = page.len().div_ceil(8);
            varint(bytes << 1 | 1, &mut levels);
            levels.extend(&nulls.inner().sliced()[..bytes]);
        }
        None => {
            varint(page.len() << 1, &mut levels);
            levels.push(1);
        }
    }
    let length = levels.len() as u32 - 4;
    levels[..4].copy_from_slice(&length.to_le_bytes());
    levels
}

/// One bit-packed run, in groups of eight. Repeats are left to zstd.
fn pack(keys: &[u16], width: u32, output: &mut Vec<u8>) {
    if keys.is_empty() {
        return;
    }
    varint(keys.len().div_ceil(8) << 1 | 1, output);
    for group in keys.chunks(8) {
        let bits = group.iter().rev().fold(0_u128, |bits, key| bits << width | u128::from(*key));
        output.extend_from_slice(&bits.to_le_bytes());
        output.truncate(output.len() - 16 + width as usize);
    }
}

fn varint(mut number: usize, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}
