//! A supervisor's life: standing by, taking the lease, renewing it, and stepping down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::driver::Active;
use crate::store::{LEASE_TERM, Lease, StoreError};
use crate::{Config, echo, lake, sweeper};

const POLL_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Role {
    Starting,
    /// With the reason.
    Away(String),
    /// With the URL of the active one.
    Standby(String),
    Active(Arc<Active>),
}

pub async fn run(config: &Config, role: &watch::Sender<Role>, stop: &CancellationToken) -> Result<(), StoreError> {
    let mut candidate = Candidate { config, role, migrated: false, asked: false, held: None };
    let result = stop.run_until_cancelled(candidate.serve()).await;
    role.send_replace(Role::Away("this supervisor is stopping; retry".into()));
    if let Some(epoch) = candidate.held {
        // A courtesy to the standbys. If it fails, the lease expires.
        let _ = timeout(Duration::from_secs(1), config.store.renew(epoch, Duration::ZERO)).await;
    }
    result.map_or(Ok(()), Err)
}

struct Candidate<'a> {
    config: &'a Config,
    role: &'a watch::Sender<Role>,
    migrated: bool,
    asked: bool,
    /// The epoch of the last lease that this process took.
    held: Option<u64>,
}

impl Candidate<'_> {
    async fn serve(&mut self) -> StoreError {
        loop {
            let next = match self.compete().await {
                Ok(url) => Role::Standby(url),
                Err(error @ StoreError::Unusable(_)) => return error,
                Err(error) => Role::Away(error.to_string()),
            };
            match (&self.role.send_replace(next.clone()), &next) {
                (Role::Standby(was), Role::Standby(is)) | (Role::Away(was), Role::Away(is)) if was == is => {}
                (_, Role::Standby(url)) => info!(active = url, "standing by"),
                (_, Role::Away(reason)) => warn!("waiting: {reason}"),
                (_, Role::Active(_) | Role::Starting) => {}
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Serves for as long as the lease can be held, or returns the URL of its holder.
    async fn compete(&mut self) -> Result<String, StoreError> {
        let Config { store, url, .. } = self.config;
        if !self.migrated {
            store.migrate().await?;
            self.migrated = true;
        }
        self.check_storage().await?;
        // We listen at our URL, so at start-up a lease under it is a dead predecessor's. Only at start-up:
        // two supervisors that advertise one URL by mistake must not take it from each other for ever.
        let is_ours = |epoch, holder: &str| self.held == Some(epoch) || (!self.asked && holder == url);
        let lease = store.acquire(url, is_ours).await?;
        self.asked = true;
        match lease {
            Lease::Theirs { url: holder } if holder == *url => Err(StoreError::Unavailable(
                "another supervisor holds the lease under this URL; see --advertise".into(),
            )),
            Lease::Theirs { url } => Ok(url),
            Lease::Ours { epoch } => {
                self.held = Some(epoch);
                store.record_storage(epoch, self.config.storage.url()).await?;
                tokio::select! {
                    error = self.renew(epoch) => Err(error),
                    error = self.lead(epoch) => Err(error),
                }
            }
        }
    }

    /// A lake may be moved, but a mistyped `--storage` must not split its tables between two places.
    async fn check_storage(&self) -> Result<(), StoreError> {
        let Config { store, storage, .. } = self.config;
        let Some((root, path)) = store.stored_elsewhere(storage.url()).await? else { return Ok(()) };
        match storage.objects().head(&Path::from(path.as_str())).await {
            Ok(_) => Ok(()),
            Err(object_store::Error::NotFound { .. }) => Err(StoreError::Unusable(format!(
                "the tables are under {root}, and {} is missing; correct --storage, or copy the files",
                storage.uri(&path)
            ))),
            Err(error) => {
                Err(StoreError::Unavailable(format!("its files were under {root}; checking --storage failed: {error}")))
            }
        }
    }

    async fn lead(&self, epoch: u64) -> StoreError {
        let store = &self.config.store;
        let (stored, data_sources, last_commits) =
            match tokio::try_join!(store.load_all(), store.data_sources(), store.last_commits()) {
                Ok(all) => all,
                Err(error) => return error,
            };
        info!(epoch, pipelines = stored.len(), "this supervisor is active");
        let (active, driver) = Active::new(self.config, epoch, stored, &last_commits);
        data_sources.iter().for_each(|source| active.lake.nudge(&source.name));
        self.role.send_replace(Role::Active(active.clone()));
        tokio::select! {
            never = driver.run() => match never {},
            never = echo::run(&active) => match never {},
            never = lake::run(&active) => match never {},
            never = sweeper::run(&active, self.config.sweep_period) => match never {},
        }
    }

    /// Safety rests on the epoch, not on this. Stepping down only sends callers elsewhere.
    async fn renew(&self, epoch: u64) -> StoreError {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_EVERY).await;
            let late = |_| StoreError::Unavailable("no answer in time".into());
            match timeout(LEASE_TERM, self.config.store.renew(epoch, LEASE_TERM)).await.map_err(late).flatten() {
                Ok(()) => renewed = Instant::now(),
                Err(StoreError::Unavailable(_)) if renewed.elapsed() < LEASE_TERM / 2 => {}
                Err(error) => return error,
            }
        }
    }
}
