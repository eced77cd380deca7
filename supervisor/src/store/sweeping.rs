//! What the sweeper must know to delete an object, and what it leaves of one.

use std::collections::{BTreeMap, HashSet};

use super::commits::TABLES;
use super::sql::{Columns, listed, one_row, params, run, run_with_rows, with_rows};
use super::{Result, Store, Tx, fenced, in_time};
use millrace_common::time::now_millis;

const BATCH: u64 = 5000;

impl Store {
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
        let mut found = HashSet::new();
        for statement in with_rows("SELECT path FROM files WHERE path IN (VALUES {rows})", &[], &listed(paths)) {
            for row in in_time(async { Ok(statement.fetch_all(&self.readers).await?) }).await? {
                found.insert(Columns(row).text("path")?);
            }
        }
        Ok(found)
    }

    /// Forgets the commits that every Iceberg table has taken up, and starts the grace period of the removed files
    /// that none of their snapshots has.
    pub async fn release(&self, epoch: u64, data_source: &str) -> Result<()> {
        for content in TABLES {
            while fenced!(self, epoch, |tx| prune(tx, data_source, content).await)? == BATCH {}
        }
        let release = "UPDATE files SET released_ms = $2 WHERE path IN (SELECT f.path FROM files f \
                           WHERE f.data_source = $1 AND f.state IN ('replaced', 'expired') AND f.released_ms IS NULL \
                           AND NOT EXISTS (SELECT 1 FROM followers t \
                               WHERE t.data_source = $1 AND t.content = f.content AND t.oldest < f.removed_version) \
                           LIMIT $3)";
        let values = || params![data_source, now_millis(), BATCH];
        while fenced!(self, epoch, |tx| run(tx, release, values()).await)? == BATCH {}
        Ok(())
    }

    pub async fn released_before(&self, data_source: &str, millis: i64, limit: u64) -> Result<Vec<String>> {
        let page = "SELECT path FROM files \
                    WHERE data_source = $1 AND state IN ('replaced', 'expired') AND released_ms <= $2 LIMIT $3";
        self.rows(page, params![data_source, millis, limit]).await?.iter().map(|row| row.text("path")).collect()
    }

    /// For files whose objects are gone. An expired one stays on record, since its rows are nowhere else.
    pub async fn bury(&self, epoch: u64, paths: &[String]) -> Result<()> {
        fenced!(self, epoch, |tx| {
            let bury = "UPDATE files SET state = 'deleted', statistics = '[]' \
                        WHERE state = 'expired' AND path IN (VALUES {rows})";
            run_with_rows(tx, bury, &listed(paths)).await?;
            run_with_rows(tx, "DELETE FROM files WHERE state = 'replaced' AND path IN (VALUES {rows})", &listed(paths))
                .await
        })
        .map(drop)
    }
}

async fn prune(tx: &mut Tx, data_source: &str, content: &str) -> Result<u64> {
    let last = "SELECT MAX(version) AS version FROM (SELECT version FROM commits \
                    WHERE data_source = $1 AND content = $2 \
                    AND version <= (SELECT MIN(version) FROM followers WHERE data_source = $1 AND content = $2) \
                    ORDER BY version LIMIT $3) taken";
    let Some(last) = one_row(tx, last, params![data_source, content, BATCH]).await?.maybe_int("version")? else {
        return Ok(0);
    };
    let values = params![data_source, content, last];
    run(tx, "UPDATE followers SET pruned = $3 WHERE data_source = $1 AND name = $2", values.clone()).await?;
    run(tx, "DELETE FROM commits WHERE data_source = $1 AND content = $2 AND version <= $3", values).await
}
