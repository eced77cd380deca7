//! Which snapshots a table keeps.

use std::cmp::Reverse;
use std::collections::HashSet;

use iceberg::spec::TableMetadata;
use millrace_common::spec::TableConfig;
use millrace_common::time::millis_ago;

use super::snapshot::version_of;

/// The metadata file is written whole for each snapshot. With many partitions or many schemas, this keeps fewer.
const MOST_HISTORY_BYTES: usize = 4 << 20;
const BYTES_PER_FIELD: usize = 80;

/// The snapshots that go, also to make room for one that is about to be added. Tags and branches keep theirs.
pub fn expired(metadata: &TableMetadata, pinned: &HashSet<i64>, config: &TableConfig, adds_one: bool) -> Vec<i64> {
    let mut snapshots: Vec<_> = metadata.snapshots().collect();
    snapshots.sort_by_key(|snapshot| Reverse(snapshot.sequence_number()));
    let (oldest, mut bytes, mut schemas) = (millis_ago(config.snapshot_age), 0, HashSet::new());
    let kept = snapshots.iter().take(config.most_snapshots - usize::from(adds_one)).take_while(|snapshot| {
        let schema = snapshot.schema_id().filter(|id| schemas.insert(*id)).and_then(|id| metadata.schema_by_id(id));
        bytes += schema.map_or(0, |schema| schema.field_id_to_name_map().len() * BYTES_PER_FIELD);
        bytes += snapshot.summary().additional_properties.values().map(String::len).sum::<usize>();
        snapshot.timestamp_ms() >= oldest && bytes <= MOST_HISTORY_BYTES
    });
    let current = metadata.current_snapshot_id().filter(|_| !adds_one);
    let old = snapshots[kept.count()..].iter().map(|snapshot| snapshot.snapshot_id());
    old.filter(|id| !pinned.contains(id) && Some(*id) != current).collect()
}

/// No snapshot has a file that was removed in this version or before. `None` if the oldest is another writer's.
pub fn oldest_version(metadata: &TableMetadata) -> Option<u64> {
    let oldest = metadata.snapshots().min_by_key(|snapshot| snapshot.sequence_number());
    version_of(oldest.map_or(metadata.properties(), |snapshot| &snapshot.summary().additional_properties))
}

pub fn unused_schemas(metadata: &TableMetadata) -> Vec<i32> {
    let used: HashSet<i32> =
        metadata.snapshots().filter_map(|one| one.schema_id()).chain([metadata.current_schema_id()]).collect();
    metadata.schemas_iter().map(|schema| schema.schema_id()).filter(|id| !used.contains(id)).collect()
}
