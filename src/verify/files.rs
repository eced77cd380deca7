//! Whether a sequence's files are as they were committed, and hold what its counts say.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use futures::TryStreamExt;
use millrace_common::http::causes;
use millrace_common::offsets::Partition;
use millrace_common::positions;
use millrace_common::protocol::{Content, DataFile};
use millrace_common::reader::FileReader;
use millrace_common::storage::{Checksum, Storage};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::Ranges;
use super::ledger::Sequence;
use crate::client::Client;

type OffsetSets = BTreeMap<Partition, Ranges>;

pub struct Checked {
    pub files: usize,
    /// The offsets that are rows, rejects or drops.
    pub offsets: OffsetSets,
    pub faults: Vec<String>,
}

pub async fn check(client: &Client, id: &str, storage: &Storage, sequence: &Sequence) -> Result<Checked> {
    let files: Vec<DataFile> = client.get(id, &["sequences", &sequence.id.to_string(), "files"]).await?;
    let mut checked = Checked { files: files.len(), offsets: OffsetSets::new(), faults: Vec::new() };
    let (mut stored, mut rows) = (OffsetSets::new(), [0; 4]);
    for file in &files {
        let (total, set) = match file.content {
            Content::Rows(_) => (&mut rows[0], &mut stored),
            Content::Rejects => (&mut rows[1], &mut checked.offsets),
            Content::Drops => (&mut rows[2], &mut checked.offsets),
            Content::Positions => (&mut rows[3], &mut stored),
        };
        *total += file.rows;
        if let Err(fault) = read(storage, file, set).await {
            checked.faults.push(format!("{} ({}): {fault}", storage.uri(&file.path), sequence.name()));
        }
    }
    let mut stored_records = count(&stored);
    if sequence.counts.imply_positions(&sequence.start, &sequence.end) {
        for ((partition, start), end) in sequence.start.iter().zip(sequence.end.values()) {
            stored.entry(partition.clone()).or_default().insert(*start..*end);
        }
        stored_records = count(&stored).saturating_sub(count(&checked.offsets));
    }
    stored.into_iter().for_each(|(partition, offsets)| checked.offsets.entry(partition).or_default().extend(offsets));
    // After a damaged file the sums would only say the same again.
    if checked.faults.is_empty() {
        checked.faults = compare(sequence, &checked.offsets, stored_records, rows);
    }
    Ok(checked)
}

fn compare(
    sequence: &Sequence,
    offsets: &OffsetSets,
    stored: u64,
    [rows, rejected, dropped, _]: [u64; 4],
) -> Vec<String> {
    let (name, counts) = (sequence.name(), sequence.counts);
    let mut faults =
        Vec::from_iter((!counts.add_up()).then(|| format!("the counts of {name} do not add up: {counts:?}")));
    for (what, recorded, found) in [
        ("records", counts.records, count(offsets)),
        ("stored records", counts.stored, stored),
        ("rows", counts.rows, rows),
        ("rejects", counts.rejected, rejected),
        ("drops", counts.dropped, dropped),
    ] {
        faults.extend(
            (recorded != found).then(|| format!("{name} records {recorded} {what}, but its files hold {found}")),
        );
    }
    for (partition, span) in offsets.iter().filter_map(|(partition, offsets)| Some((partition, offsets.span()?))) {
        let range = sequence.start.get(partition).zip(sequence.end.get(partition));
        if range.is_none_or(|(start, end)| span.start < *start || *end < span.end) {
            faults.push(format!(
                "the files of {name} hold {partition} [{}, {}), which is not within its range",
                span.start, span.end
            ));
        }
    }
    faults
}

fn count(sets: &OffsetSets) -> u64 {
    sets.values().map(Ranges::count).sum()
}

/// Checks a file's size, checksum and rows, and adds its positions to `offsets`.
async fn read(storage: &Storage, file: &DataFile, offsets: &mut OffsetSets) -> Result<()> {
    let unreadable = |error| match error {
        object_store::Error::NotFound { .. } => anyhow!("it is missing"),
        other => anyhow!("it cannot be read: {}", causes(&other)),
    };
    let object = storage.objects().get(&Path::from(file.path.as_str())).await.map_err(unreadable)?;
    ensure!(object.meta.size == file.bytes, "it has {} bytes, not {}", object.meta.size, file.bytes);
    let (mut checksum, mut parts) = (Checksum::default(), object.into_stream());
    while let Some(part) = parts.try_next().await.map_err(unreadable)? {
        checksum.add(&part);
    }
    ensure!(checksum.finish() == file.checksum, "its checksum is {}, not {}", checksum.finish(), file.checksum);

    let reader = FileReader::open(storage, &file.path, file.bytes).await?;
    let rows: u64 = reader.row_groups().iter().sum();
    ensure!(rows == file.rows, "it has {rows} rows, not {}", file.rows);
    for row_group in 0..reader.row_groups().len() {
        for batch in reader.read(row_group, positions::columns(file.content)).await? {
            let rows: Vec<_> = positions::read(&batch).collect();
            for run in rows.chunk_by(|a, b| (a.0, a.1, a.2.end) == (b.0, b.1, b.2.start)) {
                let ((topic, partition, first), (.., last)) = (&run[0], &run[run.len() - 1]);
                offsets.entry(Partition::new(*topic, *partition)).or_default().insert(first.start..last.end);
            }
        }
    }
    Ok(())
}
