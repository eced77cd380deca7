//! The object store, in a cloud or a folder.

mod checksum;
mod owner;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use checksum::Checksum;
use futures::{StreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
pub use owner::Owner;
pub(crate) use owner::folder_of;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::http::causes;
use crate::names::quote;

/// A storage root. Object paths are relative to it.
#[derive(Clone)]
pub struct Storage {
    url: String,
    objects: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
}

impl Storage {
    /// Credentials come from each cloud's usual environment variables. Nothing is sent yet.
    pub fn open(text: &str) -> Result<Storage, String> {
        let forms = "use file:///path, s3://bucket/path, gs://bucket/path or az://container/path";
        let url = Url::parse(text).map_err(|error| format!("the storage URL is not valid ({error}); {forms}"))?;
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err("the storage URL must have no password, query or fragment; use environment variables".into());
        }
        let failed = |error: &(dyn std::error::Error + 'static)| format!("cannot open {url}: {}", causes(error));
        // Callers retry without end and say why they wait, so each call should fail soon.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let mut folder = None;
        let objects = match url.scheme() {
            "file" => {
                let path = url.to_file_path().map_err(|()| format!("{url} is not an absolute path; {forms}"))?;
                std::fs::create_dir_all(&path).map_err(|error| failed(&error))?;
                LocalFileSystem::new_with_prefix(folder.insert(path)).map(|store| Arc::new(store) as _)
            }
            "s3" => under(&url, AmazonS3Builder::from_env().with_url(text).with_retry(retry).build()),
            "gs" => under(&url, GoogleCloudStorageBuilder::from_env().with_url(text).with_retry(retry).build()),
            "az" => under(&url, MicrosoftAzureBuilder::from_env().with_url(text).with_retry(retry).build()),
            other => return Err(format!("the storage scheme {} is unknown; {forms}", quote(other))),
        };
        let objects = objects.map_err(|error| failed(&error))?;
        Ok(Storage { url: url.as_str().trim_end_matches('/').to_owned(), objects, folder })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn uri(&self, path: &str) -> String {
        format!("{}/{path}", self.url)
    }

    /// The root as Iceberg's readers take it: with nothing percent-encoded, and in Azure with the account.
    pub fn iceberg_url(&self) -> String {
        let url = percent_decode_str(&self.url).decode_utf8_lossy().into_owned();
        let (Some(rest), Ok(account)) = (url.strip_prefix("az://"), std::env::var("AZURE_STORAGE_ACCOUNT_NAME")) else {
            return url;
        };
        let (container, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        format!("abfss://{container}@{account}.dfs.core.windows.net{path}")
    }

    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// An object that is gone already is no error.
    pub async fn delete(&self, paths: Vec<Path>) -> object_store::Result<()> {
        let mut outcomes = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes a written object survive a power cut, which a folder does not do unasked.
    pub async fn sync(&self, path: &str) -> io::Result<()> {
        let Some(root) = self.folder.clone() else { return Ok(()) };
        let file = root.join(path);
        let sync = move || {
            let mut names = file.ancestors().take_while(|name| name.starts_with(&root));
            names.try_for_each(|name| std::fs::File::open(name)?.sync_all())
        };
        tokio::task::spawn_blocking(sync).await?
    }

    /// Removes the `name#1` files that writes to a folder leave in a crash, and that listings hide,
    /// if their name is `settled`. Returns how many. Blocks.
    pub fn remove_unfinished(&self, folder: &str, settled: &dyn Fn(&str) -> bool) -> io::Result<usize> {
        let mut pending: Vec<PathBuf> =
            self.folder.iter().map(|root| root.join(folder)).filter(|top| top.exists()).collect();
        let mut removed = 0;
        while let Some(folder) = pending.pop() {
            for entry in std::fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    pending.push(entry.path());
                } else if entry.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| settled(name)) {
                    std::fs::remove_file(entry.path())?;
                    removed += 1;
                }
            }
        }
        Ok(removed)
    }
}

fn under(url: &Url, bucket: object_store::Result<impl ObjectStore>) -> object_store::Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(PrefixStore::new(bucket?, Path::from_url_path(url.path())?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_urls_name_the_remedy_and_no_secret() {
        for url in ["lake", "ftp://host/lake", "file://relative/lake", "s3://key:hunter2@bucket/lake"] {
            let error = Storage::open(url).err().unwrap();
            assert!(error.contains("use ") && !error.contains("hunter2"), "{error}");
        }
    }
}
