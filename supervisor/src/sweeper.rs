//! Upkeep at leisure: retention, folding the ledger, and all deletion from the object store.
//!
//! An upload goes only if it can never be committed, and a committed file only after the last snapshot with it has
//! expired and readers have had their grace. Files that another SQL store's pipelines wrote, or that millrace did not
//! name, stay.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use millrace_common::merge::MergeId;
use millrace_common::names::slug;
use millrace_common::storage::Owner;
use millrace_common::time::{Interval, millis_ago};
use object_store::path::Path;
use tracing::{info, warn};

use crate::driver::Active;
use crate::lake::litter::Litter;
use crate::lake::{Keeper, Trouble};
use crate::store::{FileState, Follower, Selection};

const BATCH: usize = 1000;

type Result<T> = std::result::Result<T, Trouble>;
/// Whether the upload at a path is committed by now, or never will be.
type IsSettled = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// What is remembered of a data source between sweeps.
#[derive(Default)]
struct Memo {
    litter: [Litter; 3],
    /// By pipeline.
    folded_through: HashMap<String, u64>,
}

pub async fn run(active: &Active, period: Duration) -> Infallible {
    let mut memos = HashMap::<String, Memo>::new();
    loop {
        tokio::time::sleep(period).await;
        let Ok(is_settled) = settled(active).await else { continue };
        for keeper in active.lake.all() {
            let data_source = &keeper.name;
            match sweep(active, &keeper, memos.entry(data_source.clone()).or_default(), &is_settled).await {
                Ok(0) => {}
                Ok(files) => info!(data_source, files, "swept files that are not needed"),
                Err(cause) => warn!(data_source, "the sweep will be tried again: {cause}"),
            }
        }
    }
}

/// An upload's age proves nothing, since a commit may be slow. This is read before the references are: a sequence
/// or a merge settles no earlier than it refers to its files, so what is unreferenced afterwards stays so.
async fn settled(active: &Active) -> Result<IsSettled> {
    let first_open = MergeId { epoch: active.epoch, serial: active.lake.merges.settled_below() };
    active.store.settle(active.epoch).await?;
    let below = active.store.settled_below().await?;
    let ours: HashSet<String> = below.keys().map(|(uid, _)| uid.clone()).collect();
    Ok(Arc::new(move |path| match Owner::of(path) {
        Some(Owner { pipeline_uid, group, sequence }) => {
            below.get(&(pipeline_uid, group)).is_some_and(|below| sequence < *below)
        }
        None => MergeId::of(path).is_some_and(|(uid, id)| ours.contains(uid) && id < first_open),
    }))
}

async fn sweep(active: &Active, keeper: &Keeper, memo: &mut Memo, is_settled: &IsSettled) -> Result<usize> {
    let (Active { store, storage, epoch, .. }, name) = (active, &keeper.name);
    let outlook = active.outlook(name).await?;
    let config = outlook.config;
    if let Some(millis) = config.retention.map(millis_ago)
        && store.has_older(name, millis).await?
    {
        let old = Selection::Within(Interval { start: i64::MIN, end: millis.saturating_mul(1000) });
        let (live, unused) = (FileState::Live, FileState::Unused);
        for (selection, from) in [(old, live), (old, unused), (Selection::RejectsBefore { millis }, live)] {
            if store.mark(*epoch, name, selection, (from, FileState::Expired)).await? > 0 {
                active.lake.nudge(name);
            }
        }
    }
    for pipeline in outlook.pipelines {
        let after = memo.folded_through.get(&pipeline).copied().unwrap_or(0);
        let through = store.fold(*epoch, &pipeline, after, millis_ago(config.fold_after)).await?;
        memo.folded_through.insert(pipeline, through);
    }

    store.release(*epoch, name).await?;
    let mut swept = 0;
    loop {
        let paths = store.released_before(name, millis_ago(config.grace), BATCH as u64).await?;
        if paths.is_empty() {
            break;
        }
        storage.delete(paths.iter().map(|path| Path::from(path.as_str())).collect()).await?;
        store.bury(*epoch, &paths).await?;
        swept += paths.len();
    }
    swept += delete_orphans(active, &slug(name), is_settled).await?;
    for (follower, litter) in Follower::ALL.into_iter().zip(&mut memo.litter) {
        swept += litter.sweep(storage, keeper, follower, config.grace).await?;
    }
    Ok(swept)
}

async fn delete_orphans(Active { store, storage, .. }: &Active, folder: &str, is_settled: &IsSettled) -> Result<usize> {
    let (mut batches, mut swept) = (storage.objects().list(Some(&Path::from(folder))).try_chunks(BATCH), 0);
    while let Some(batch) = batches.next().await {
        let paths = batch.map_err(|error| error.1)?.into_iter().map(|object| object.location.to_string());
        let paths: Vec<String> = paths.filter(|path| is_settled(path)).collect();
        let referenced = store.referenced(&paths).await?;
        let orphans: Vec<Path> =
            paths.iter().filter(|path| !referenced.contains(*path)).map(|path| Path::from(path.as_str())).collect();
        swept += orphans.len();
        storage.delete(orphans).await?;
    }
    let (storage, folder, is_settled) = (storage.clone(), folder.to_owned(), is_settled.clone());
    let unfinished = tokio::task::spawn_blocking(move || storage.remove_unfinished(&folder, &*is_settled)).await;
    Ok(swept + unfinished.map_err(std::io::Error::from)??)
}
