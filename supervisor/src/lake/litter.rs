//! Metadata files that a table no longer needs.
//!
//! A file that a committed state does not refer to, and that was written for an earlier version, is never referred to
//! again: every later state grows from that one, and no attempt at an earlier version can still commit. So one state
//! is noted, and once readers have had their grace, all such files go.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use millrace_common::storage::Storage;
use millrace_common::time::{Moment, now};
use object_store::path::Path;

use super::manifests::Shelf;
use super::snapshot::version_of;
use super::{Keeper, Result, Trouble, View};
use crate::store::Follower;

#[derive(Default)]
pub struct Litter {
    noted: Option<Noted>,
    /// The state that was noted last.
    view: Weak<View>,
}

struct Noted {
    at: Moment,
    shelf: Shelf,
    version: u64,
    needed: HashSet<String>,
}

impl Litter {
    /// Returns how many files it has deleted.
    pub async fn sweep(
        &mut self,
        storage: &Storage,
        keeper: &Keeper,
        follower: Follower,
        grace: Duration,
    ) -> Result<usize> {
        let mut deleted = 0;
        if let Some(noted) = self.noted.take_if(|noted| now().saturating_sub(noted.at) >= grace) {
            deleted = noted.delete().await.inspect_err(|_| self.view = Weak::new())?;
        }
        let is_new = |view: &Arc<View>| self.noted.is_none() && !Weak::ptr_eq(&self.view, &Arc::downgrade(view));
        if let Some(view) = keeper.progress(follower).view.filter(is_new) {
            let noted = Noted::of(&view, Shelf::new(storage, &keeper.name, view.metadata.uuid())).await;
            if matches!(noted, Err(Trouble::Damaged(_))) && follower != Follower::Outside {
                keeper.ask_to_rebuild(follower);
            }
            self.noted = Some(noted?);
            self.view = Arc::downgrade(&view);
        }
        Ok(deleted)
    }
}

impl Noted {
    async fn of(View { metadata, file }: &View, shelf: Shelf) -> Result<Noted> {
        let mut uris: HashSet<String> =
            metadata.metadata_log().iter().map(|entry| entry.metadata_file.clone()).collect();
        let logged = uris.clone();
        uris.extend(file.as_ref().map(|(uri, _)| uri.clone()));
        for snapshot in metadata.snapshots() {
            uris.extend(shelf.read_list(snapshot.manifest_list()).await?.into_iter().map(|one| one.manifest_path));
            uris.insert(snapshot.manifest_list().to_owned());
        }
        let ours = |uris: &HashSet<String>| -> HashSet<String> {
            let paths = uris.iter().filter_map(|uri| shelf.path(uri));
            paths.filter(|path| path.starts_with(&shelf.folder)).map(str::to_owned).collect()
        };
        let (needed, version) = (ours(&uris), version_of(metadata.properties()).unwrap_or(0));
        let mut absent = &needed - &ours(&logged);
        let mut listing = shelf.storage.objects().list(Some(&Path::from(shelf.folder.as_str())));
        while let Some(object) = listing.try_next().await? {
            absent.remove(object.location.as_ref());
        }
        match absent.into_iter().next() {
            Some(path) => Err(Trouble::Damaged(format!("{} is missing", shelf.uri(&path)))),
            None => Ok(Noted { at: now(), shelf, version, needed }),
        }
    }

    async fn delete(self) -> Result<usize> {
        let Noted { shelf, version, needed, .. } = self;
        let is_old = move |name: &str| {
            let written_for = name.rsplit('/').next().and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
            written_for.is_some_and(|written_for| written_for < version)
        };
        let listing = shelf.storage.objects().list(Some(&Path::from(shelf.folder.as_str())));
        let (mut batches, mut deleted) = (listing.map_ok(|object| object.location).try_chunks(1000), 0);
        while let Some(batch) = batches.next().await {
            let mut paths = batch.map_err(|error| error.1)?;
            paths.retain(|path| is_old(path.as_ref()) && !needed.contains(path.as_ref()));
            deleted += paths.len();
            shelf.storage.delete(paths).await?;
        }
        super::aside(move || Ok(deleted + shelf.storage.remove_unfinished(&shelf.folder, &is_old)?)).await
    }
}
