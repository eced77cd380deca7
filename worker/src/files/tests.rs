use std::fs;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use millrace_common::protocol::Sequence;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::PageIndexPolicy;
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::Runs;
use super::encode::{Encoder, Joiner};
use crate::rows::tests::{buffer_of, recipe};
use crate::task::Mark;

/// Writes ten rows as a run of sequence 7, in pieces of at most four.
fn write(runs: &Runs, run: usize, first: usize) {
    let values: Vec<String> = (first..first + 10).map(|n| format!(r#"{{"t":1700000000000,"l":{n}}}"#)).collect();
    let (buffer, _) = buffer_of(recipe(|_| {}), &values);
    let sequence = Sequence { number: 7, spec_version: 1, start: Default::default(), end: None };
    runs.write(sequence, run, Mark { pieces: first as u64, ..Mark::default() }, buffer.finish(), 4).unwrap();
}

fn three_runs() -> (TempDir, Runs) {
    let folder = TempDir::new().unwrap();
    let runs = Runs::new(folder.path().into());
    (0..3).for_each(|run| write(&runs, run, run * 10));
    (folder, runs)
}

fn restored(runs: &Runs) -> Vec<u64> {
    runs.restore().iter().flat_map(|sequence| &sequence.marks).map(|(mark, _)| mark.pieces).collect()
}

#[test]
fn joined_pieces_keep_their_rows_field_ids_and_page_index() {
    let (_folder, runs) = three_runs();
    let pieces: Vec<_> = runs.manifests(7).take(3).flat_map(|manifest| manifest.unwrap().pieces).collect();
    assert_eq!(pieces.iter().map(|piece| piece.rows).collect::<Vec<_>>(), [4, 4, 2].repeat(3));
    let (mut joiner, mut file) = (Joiner::default(), Vec::new());
    pieces.iter().for_each(|piece| file.extend(joiner.append(runs.read(7, piece).unwrap()).unwrap()));
    file.extend(joiner.finish().unwrap());

    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(Bytes::from(file), options).unwrap();
    let ids: Vec<_> =
        reader.parquet_schema().columns().iter().map(|leaf| leaf.self_type().get_basic_info().id()).collect();
    assert_eq!(ids, [1, 11, 12, 13, 14, 2, 3, 4]);
    let longs =
        reader.build().unwrap().flat_map(|batch| batch.unwrap()["l"].as_primitive::<Int64Type>().values().to_vec());
    assert!(longs.eq(0..30));
}

#[test]
fn whatever_is_damaged_the_runs_before_it_are_restored() {
    let flip = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let damages: [&dyn Fn(&Path); 3] =
        [&flip, &|path| fs::remove_file(path).unwrap(), &|path| fs::write(path, "").unwrap()];
    assert_eq!(restored(&three_runs().1), [0, 10, 20]);
    for damage in damages {
        for (file, left) in
            [("7/0.run", &[][..]), ("7/1.run", &[0]), ("7/1.manifest", &[0]), ("7/2.manifest", &[0, 10])]
        {
            let (folder, runs) = three_runs();
            damage(&folder.path().join(file));
            assert_eq!(restored(&runs), left, "{file}");
        }
    }
}

#[test]
fn a_run_that_a_rewind_failed_to_delete_does_not_come_back() {
    let (_folder, runs) = three_runs();
    write(&runs, 1, 100);
    assert_eq!(restored(&runs), [0, 100]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    /// The sizes reach past a page, past the dictionary's capacity, and past the longest word.
    #[test]
    fn any_slice_of_a_text_column_reads_back_with_its_true_bounds(
        seed: u64,
        rows in prop_oneof![8 => 1..300_usize, 1 => 33_000..34_000_usize],
        words in prop_oneof![1..4_u32, 1..600_u32, 4000..6000_u32],
        padding in 0..36_usize,
        null_share in prop_oneof![Just(0.0), Just(1.0), 0.0..1.0],
    ) {
        let (mut random, pad) = (fastrand::Rng::with_seed(seed), "x".repeat(padding));
        let mut text = || (random.f64() >= null_share).then(|| format!("{pad}{}{pad}", random.u32(..words)).replace("10", "é").replace('0', ""));
        let texts: Vec<Option<String>> = (0..rows).map(|_| text()).collect();
        let values: Vec<String> = texts.iter().map(|text| json!({"t": 1_700_000_000, "s": text}).to_string()).collect();
        let (_, batch) = buffer_of(recipe(|_| {}), &values).0.finish().next().unwrap();
        let first = random.usize(..rows.min(20));
        let file = Encoder::new().unwrap().piece(&batch.slice(first, rows - first)).unwrap();

        let wanted: Vec<Option<&str>> = texts[first..].iter().map(Option::as_deref).collect();
        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).unwrap();
        let statistics = reader.metadata().row_group(0).column(1).statistics().unwrap().clone();
        let read = reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap();
        prop_assert!(read["s"].as_string::<i32>().iter().eq(wanted.iter().copied()));
        let present = || wanted.iter().flatten().map(|text| text.as_bytes());
        prop_assert_eq!(statistics.null_count_opt(), Some((wanted.len() - present().count()) as u64));
        if present().all(|text| text.len() <= 64) {
            prop_assert_eq!((statistics.min_bytes_opt(), statistics.max_bytes_opt()), (present().min(), present().max()));
        }
    }
}
