//! The object store: how it is opened, how objects are named, and their checksums.

use std::hash::Hasher;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use twox_hash::XxHash64;
use url::Url;

use crate::http::causes;
use crate::names::{quote, slug};
use crate::protocol::Content;
use crate::time::compact_iso;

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

pub(crate) fn folder_of(data_source: &str, content: Content) -> String {
    match content {
        Content::Rows(chunk) => format!("{}/data/{}", slug(data_source), compact_iso(chunk.start)),
        other => format!("{}/{}", slug(data_source), other.name()),
    }
}

/// The sequence that an object belongs to, as its name tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub pipeline_uid: String,
    pub group: u32,
    pub sequence: u64,
}

impl Owner {
    /// The path of the `index`th file of one attempt to upload.
    pub fn path(&self, data_source: &str, content: Content, attempt: u64, index: usize) -> String {
        let Owner { pipeline_uid, group, sequence } = self;
        format!("{}/{pipeline_uid}-{group}-{sequence}-{attempt:016x}-{index}.parquet", folder_of(data_source, content))
    }

    /// `None` for an object that millrace did not name.
    pub fn of(path: &str) -> Option<Owner> {
        let name = path.rsplit('/').next()?.strip_suffix(".parquet")?;
        let [uid, group, sequence, attempt, index] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        (attempt.len() == 16 && index.parse::<usize>().is_ok()).then_some(())?;
        Some(Owner { pipeline_uid: uid.to_owned(), group: group.parse().ok()?, sequence: sequence.parse().ok()? })
    }
}

/// XXH64, which `xxhsum` also prints.
#[derive(Default)]
pub struct Checksum(XxHash64);

impl Checksum {
    pub fn of(bytes: &[u8]) -> String {
        let mut checksum = Checksum::default();
        checksum.add(bytes);
        checksum.finish()
    }

    pub fn number(bytes: &[u8]) -> u64 {
        XxHash64::oneshot(0, bytes)
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub fn finish(&self) -> String {
        format!("xxh64:{:016x}", self.0.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_sequence_and_stays_under_the_root() {
        let owner = Owner { pipeline_uid: "0a1b".into(), group: 2, sequence: 17 };
        let path = owner.path("a b/..", Content::Rows(Default::default()), 255, 3);
        assert!(path.ends_with("/data/19700101T000000/0a1b-2-17-00000000000000ff-3.parquet"), "{path}");
        assert_eq!(Path::from(path.as_str()).as_ref(), path);
        assert_eq!(Owner::of(&path), Some(owner));
        assert_eq!(Owner::of("t/data/part-0-0-0-0.parquet"), None);
    }

    #[test]
    fn the_checksum_is_plain_xxh64() {
        assert_eq!(Checksum::of(b""), "xxh64:ef46db3751d8e999");
    }

    #[test]
    fn bad_urls_name_the_remedy_and_no_secret() {
        for url in ["lake", "ftp://host/lake", "file://relative/lake", "s3://key:hunter2@bucket/lake"] {
            let error = Storage::open(url).err().unwrap();
            assert!(error.contains("use ") && !error.contains("hunter2"), "{error}");
        }
    }
}
