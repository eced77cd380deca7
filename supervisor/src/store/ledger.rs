//! Reading a pipeline's past, a page at a time: its sequences, moves and files.

use std::collections::{BTreeMap, HashSet};

use millrace_common::offsets::{Offsets, Partition};
use millrace_common::protocol::{Content, Counts, DataFile, Reason, TaskId};
use millrace_common::time::Interval;
use serde::{Deserialize, Serialize};

use super::sql::{Columns, params, with_rows};
use super::{Result, Store, in_time};
use crate::state::{Move, MoveKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SequenceState {
    Sealed,
    Published,
    Abandoned,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SequenceEntry {
    /// The pipeline's revision when it was sealed, which is its place in the ledger.
    pub revision: u64,
    pub group: u32,
    pub number: u64,
    pub spec_version: u64,
    pub state: SequenceState,
    pub reason: Reason,
    pub start: Offsets,
    pub end: Offsets,
    pub counts: Counts,
    pub pause_millis: u64,
    pub sealed_millis: i64,
    pub published_by: Option<TaskId>,
    pub published_millis: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MoveEntry {
    pub revision: u64,
    pub moved: Move,
    pub millis: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileEntry {
    pub pipeline: String,
    /// That of its sequence.
    pub revision: u64,
    pub file: DataFile,
}

impl Store {
    pub async fn sequences_after(&self, pipeline: &str, revision: u64, limit: u64) -> Result<Vec<SequenceEntry>> {
        let page = "SELECT * FROM sequences WHERE pipeline = $1 AND revision > $2 ORDER BY revision LIMIT $3";
        self.rows(page, params![pipeline, revision, limit]).await?.iter().map(sequence).collect()
    }

    /// Newest first.
    pub async fn sequences_before(&self, pipeline: &str, revision: u64, limit: u64) -> Result<Vec<SequenceEntry>> {
        let page = "SELECT * FROM sequences WHERE pipeline = $1 AND revision < $2 ORDER BY revision DESC LIMIT $3";
        self.rows(page, params![pipeline, revision, limit]).await?.iter().map(sequence).collect()
    }

    /// In order of revision and partition, from after the given ones.
    pub async fn moves_after(&self, pipeline: &str, after: &(u64, Partition), limit: u64) -> Result<Vec<MoveEntry>> {
        let page = "SELECT * FROM moves WHERE pipeline = $1 AND (revision, topic, partition_no) > ($2, $3, $4) \
                    ORDER BY revision, topic, partition_no LIMIT $5";
        let (revision, Partition { topic, number }) = after;
        self.rows(page, params![pipeline, *revision, &**topic, *number, limit]).await?.iter().map(moved).collect()
    }

    /// Newest first.
    pub async fn moves_of(&self, pipeline: &str, partition: &Partition) -> Result<Vec<MoveEntry>> {
        let all = "SELECT * FROM moves WHERE pipeline = $1 AND topic = $2 AND partition_no = $3 ORDER BY revision DESC";
        self.rows(all, params![pipeline, &*partition.topic, partition.number]).await?.iter().map(moved).collect()
    }

    /// A data source's live segments, in order of their paths.
    pub async fn segments_after(&self, data_source: &str, path: &str, limit: u64) -> Result<Vec<FileEntry>> {
        let page =
            "SELECT * FROM files WHERE data_source = $1 AND content = 'rows' AND path > $2 ORDER BY path LIMIT $3";
        self.rows(page, params![data_source, path, limit]).await?.iter().map(file).collect()
    }

    pub async fn files_of(&self, pipeline: &str, revision: u64) -> Result<Vec<DataFile>> {
        let all = "SELECT * FROM files WHERE pipeline = $1 AND revision = $2 ORDER BY path";
        self.rows(all, params![pipeline, revision]).await?.iter().map(|row| Ok(file(row)?.file)).collect()
    }

    /// The revision of the first sequence from `revision` on that has rejects.
    pub async fn next_with_rejects(&self, pipeline: &str, revision: u64) -> Result<Option<u64>> {
        let first = "SELECT revision FROM files WHERE pipeline = $1 AND revision >= $2 AND content = 'rejects' \
                     ORDER BY revision LIMIT 1";
        self.rows(first, params![pipeline, revision]).await?.first().map(|row| row.int("revision")).transpose()
    }

    /// Every data source that a spec has ever named.
    pub async fn data_sources(&self) -> Result<Vec<String>> {
        let all = self.rows("SELECT DISTINCT data_source FROM specs ORDER BY data_source", params![]).await?;
        all.iter().map(|row| row.text("data_source")).collect()
    }

    /// For each pipeline uid and group, the number below which every sequence is published or abandoned for good.
    pub async fn settled_below(&self) -> Result<BTreeMap<(String, u32), u64>> {
        let all = "SELECT p.uid, g.group_no, COALESCE( \
                       (SELECT MIN(q.number) FROM sequences q \
                        WHERE q.pipeline = g.pipeline AND q.group_no = g.group_no AND q.state = 'sealed'), \
                       CASE WHEN g.open_sequence IS NULL THEN g.last_sequence + 1 ELSE g.last_sequence END) AS below \
                   FROM task_groups g JOIN pipelines p ON p.id = g.pipeline";
        let entry = |row: &Columns| Ok(((row.text("uid")?, row.int("group_no")?), row.int("below")?));
        self.rows(all, params![]).await?.iter().map(entry).collect()
    }

    /// Those of `paths` that a commit refers to.
    pub async fn referenced(&self, paths: &[String]) -> Result<HashSet<String>> {
        let (rows, mut found) = (paths.iter().map(|path| params![path]).collect::<Vec<_>>(), HashSet::new());
        for statement in with_rows("SELECT path FROM files WHERE path IN (VALUES {rows})", &rows) {
            for row in in_time(async { Ok(statement.fetch_all(&self.readers).await?) }).await? {
                found.insert(Columns(row).text("path")?);
            }
        }
        Ok(found)
    }
}

fn sequence(row: &Columns) -> Result<SequenceEntry> {
    Ok(SequenceEntry {
        revision: row.int("revision")?,
        group: row.int("group_no")?,
        number: row.int("number")?,
        spec_version: row.int("spec_version")?,
        state: row.word("state")?,
        reason: row.word("reason")?,
        start: row.json("start_offsets")?,
        end: row.json("end_offsets")?,
        counts: row.json::<Option<Counts>>("counts")?.unwrap_or_default(),
        pause_millis: row.int("pause_ms")?,
        sealed_millis: row.int("sealed_ms")?,
        published_by: row.maybe_text("published_by")?,
        published_millis: row.maybe_int("published_ms")?,
    })
}

fn moved(row: &Columns) -> Result<MoveEntry> {
    let (from, to, kind) = (row.maybe_int("from_offset")?, row.maybe_int("to_offset")?, row.word::<MoveKind>("kind")?);
    let moved = Move { partition: row.partition()?, kind, from, to, cause: row.text("cause")? };
    Ok(MoveEntry { revision: row.int("revision")?, moved, millis: row.int("moved_ms")? })
}

fn file(row: &Columns) -> Result<FileEntry> {
    let content = match row.text("content")?.as_str() {
        "rows" => Content::Rows(Interval { start: row.int("chunk_start")?, end: row.int("chunk_end")? }),
        _ => row.word("content")?,
    };
    let (rows, bytes) = (row.int("row_count")?, row.int("byte_count")?);
    let file = DataFile { path: row.text("path")?, content, rows, bytes, checksum: row.text("checksum")? };
    Ok(FileEntry { pipeline: row.text("pipeline")?, revision: row.int("revision")?, file })
}
