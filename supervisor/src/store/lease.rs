//! The lease that makes one supervisor the active one. It runs on the database's clock.

use std::time::Duration;

use super::sql::{self, Columns, params};
use super::{Dialect, Result, Store, StoreError, Tx, in_time};

pub const LEASE_TERM: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lease {
    Ours { epoch: u64 },
    Theirs { url: String },
}

impl Store {
    /// Takes the lease if it has expired, or if `is_ours` recognises its epoch and holder as an earlier self.
    pub async fn acquire(&self, url: &str, is_ours: impl Fn(u64, &str) -> bool) -> Result<Lease> {
        in_time(async {
            let mut tx = self.begin().await?;
            let lease = Columns(sqlx::query("SELECT * FROM lease").fetch_one(&mut *tx).await?);
            let (epoch, holder, expires) =
                (lease.int("epoch")?, lease.text("holder")?, lease.int::<i64>("expires_ms")?);
            let now = self.clock_millis(&mut tx).await?;
            if now < expires && !is_ours(epoch, &holder) {
                return Ok(Lease::Theirs { url: holder });
            }
            // Following the clock keeps epochs rising for workers that outlive a restore from a backup.
            let next = (epoch + 1).max(now.unsigned_abs() / 1000);
            let take = "UPDATE lease SET epoch = $1, holder = $2, expires_ms = $3 WHERE epoch = $4 AND expires_ms = $5";
            let until = now + LEASE_TERM.as_millis() as i64;
            if sql::run(&mut tx, take, params![next, url, until, epoch, expires]).await? == 0 {
                return Ok(Lease::Theirs { url: holder });
            }
            tx.commit().await?;
            Ok(Lease::Ours { epoch: next })
        })
        .await
    }

    /// Makes the lease last for `term` from now. A term of zero gives it up.
    pub async fn renew(&self, epoch: u64, term: Duration) -> Result<()> {
        in_time(async {
            let mut tx = self.begin().await?;
            let until = self.clock_millis(&mut tx).await? + term.as_millis() as i64;
            if sql::run(&mut tx, "UPDATE lease SET expires_ms = $1 WHERE epoch = $2", params![until, epoch]).await? == 0
            {
                return Err(StoreError::Superseded);
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// If files were committed under another storage root than `url`: that root, and the path of the newest.
    pub async fn stored_elsewhere(&self, url: &str) -> Result<Option<(String, String)>> {
        let roots = self.rows("SELECT storage FROM lease WHERE storage <> $1", params![url]).await?;
        let Some(root) = roots.first() else { return Ok(None) };
        let files =
            self.rows("SELECT path FROM files WHERE state = 'live' ORDER BY added_ms DESC LIMIT 1", params![]).await?;
        files.first().map(|file| Ok((root.text("storage")?, file.text("path")?))).transpose()
    }

    pub async fn record_storage(&self, epoch: u64, url: &str) -> Result<()> {
        in_time(async {
            let mut tx = self.begin().await?;
            sql::run(&mut tx, "UPDATE lease SET storage = $1 WHERE epoch = $2", params![url, epoch]).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn clock_millis(&self, tx: &mut Tx) -> Result<i64> {
        let clock = match self.dialect {
            Dialect::Sqlite => "SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT) AS now_ms",
            Dialect::Postgres => "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT) AS now_ms",
        };
        Columns(sqlx::query(clock).fetch_one(&mut **tx).await?).int("now_ms")
    }
}
