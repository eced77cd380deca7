use std::fs;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use millrace_common::protocol::Sequence;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::PageIndexPolicy;
use tempfile::TempDir;

use super::Runs;
use super::encode::Joiner;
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
