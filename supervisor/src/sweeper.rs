//! Deletes uploads that will never be committed. Nothing else in millrace deletes from the object store.
//!
//! A file goes only if its sequence is published or abandoned and no commit refers to it. Its age proves nothing:
//! a commit may be slow. Files that another SQL store's pipelines wrote, or that millrace did not name, stay.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use millrace_common::http::causes;
use millrace_common::names::slug;
use millrace_common::storage::{Owner, Storage};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tracing::{info, warn};

use crate::Config;
use crate::store::Store;

const BATCH: usize = 1000;

pub async fn run(config: &Config) -> Infallible {
    loop {
        tokio::time::sleep(config.sweep_period).await;
        match sweep(&config.store, &config.storage).await {
            Ok(0) => {}
            Ok(files) => info!(files, "swept uploads that were never committed"),
            Err(error) => warn!("the sweep will be tried again: {}", causes(&*error)),
        }
    }
}

async fn sweep(store: &Store, storage: &Storage) -> Result<usize, Box<dyn Error + Send + Sync>> {
    // Read before the references. A sequence settles in the same transaction that refers to its files, and then
    // never changes, so what is unreferenced afterwards was so in this snapshot and stays so.
    let settled_below = Arc::new(store.settled_below().await?);
    let settled = move |path: &str| {
        Owner::of(path).is_some_and(|Owner { pipeline_uid, group, sequence }| {
            settled_below.get(&(pipeline_uid, group)).is_some_and(|below| sequence < *below)
        })
    };
    let mut swept = 0;
    for folder in store.data_sources().await?.iter().map(|name| slug(name)) {
        let mut batches = storage.objects().list(Some(&Path::from(folder.as_str()))).try_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let paths: Vec<String> =
                batch?.iter().map(|object| object.location.to_string()).filter(|path| settled(path)).collect();
            let referenced = store.referenced(&paths).await?;
            for orphan in paths.iter().filter(|path| !referenced.contains(*path)) {
                storage.objects().delete(&Path::from(orphan.as_str())).await?;
                swept += 1;
            }
        }
        let (storage, settled) = (storage.clone(), settled.clone());
        swept += tokio::task::spawn_blocking(move || storage.remove_unfinished(&folder, &settled)).await??;
    }
    Ok(swept)
}
