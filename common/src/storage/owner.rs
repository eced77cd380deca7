//! How objects are named, so that each tells the sequence that wrote it.

use crate::names::slug;
use crate::protocol::Content;
use crate::time::compact_iso;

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

#[cfg(test)]
mod tests {
    use object_store::path::Path;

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
}
