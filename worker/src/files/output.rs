//! One object on its way to the store.

use std::io;

use bytes::Bytes;
use millrace_common::protocol::{Content, DataFile};
use millrace_common::statistics::ColumnStatistics;
use millrace_common::storage::{Checksum, Storage};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWriteExt;

/// The least that S3 takes.
const PART_BYTES: usize = 5 << 20;

pub struct Output {
    storage: Storage,
    path: String,
    object: BufWriter,
    checksum: Checksum,
    bytes: u64,
}

impl Output {
    pub fn new(storage: &Storage, path: String) -> Output {
        let object = BufWriter::with_capacity(storage.objects().clone(), Path::from(path.as_str()), PART_BYTES);
        let (storage, object) = (storage.clone(), object.with_max_concurrency(2));
        Output { storage, path, object, checksum: Checksum::default(), bytes: 0 }
    }

    pub async fn put(&mut self, bytes: Bytes) -> object_store::Result<()> {
        self.checksum.add(&bytes);
        self.bytes += bytes.len() as u64;
        self.object.put(bytes).await
    }

    /// Drops the parts of an object that does not exist yet, and hands back the cause.
    pub async fn abort<E>(mut self, cause: E) -> E {
        let _ = self.object.abort().await;
        cause
    }

    pub async fn finish(
        mut self,
        content: Content,
        rows: u64,
        statistics: Vec<ColumnStatistics>,
    ) -> io::Result<DataFile> {
        self.object.shutdown().await?;
        self.storage.sync(&self.path).await?;
        Ok(DataFile { path: self.path, content, rows, bytes: self.bytes, checksum: self.checksum.finish(), statistics })
    }
}
