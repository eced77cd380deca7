//! Questions to a Kafka cluster. Each call blocks for some seconds at most.

use std::collections::BTreeSet;
use std::sync::PoisonError;
use std::time::Duration;

use rdkafka::Offset;

use super::native::TopicInfo;
use super::{Client, Identity, KafkaError};
use crate::offsets::{Offsets, Partition, PerPartition};
use crate::spec::{Topics, whole_name_regex};

/// The most partitions that one pipeline reads.
pub const MAX_PARTITIONS: usize = 50_000;

const TIMEOUT: Duration = Duration::from_secs(3);

/// What a partition can deliver: `[first, end)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub first: i64,
    pub end: i64,
}

/// A pipeline's topics at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub identity: Identity,
    /// Every partition, with `None` for one whose leader did not answer.
    pub partitions: PerPartition<Option<Bounds>>,
}

impl Survey {
    pub fn bounds(&self, partition: &Partition) -> Option<Bounds> {
        *self.partitions.get(partition)?
    }

    pub fn ends(&self) -> Offsets {
        self.partitions.iter().filter_map(|(partition, bounds)| Some((partition.clone(), (*bounds)?.end))).collect()
    }

    /// A partition whose leader did not answer, if there is one.
    pub fn unanswered(&self) -> Option<&Partition> {
        self.partitions.iter().find(|(_, bounds)| bounds.is_none()).map(|(partition, _)| partition)
    }
}

impl Client {
    pub fn survey(&self, topics: &Topics) -> Result<Survey, KafkaError> {
        let names = match topics {
            Topics::One(name) => vec![name.clone()],
            Topics::Pattern(pattern) => {
                let pattern = whole_name_regex(pattern).map_err(KafkaError)?;
                let (_, all) = self.explained(self.metadata(true, TIMEOUT))?;
                all.into_iter().filter(|name| pattern.is_match(name) && !is_internal(name)).collect()
            }
        };
        let (identity, found) = self.identify(&names, TIMEOUT)?;
        let partitions: Vec<Partition> = found
            .iter()
            .flat_map(|topic| (0..topic.partitions).map(|number| Partition::new(topic.name.clone(), number)))
            .collect();
        if partitions.len() > MAX_PARTITIONS {
            let count = partitions.len();
            return Err(KafkaError(format!("{count} partitions match, and a pipeline reads at most {MAX_PARTITIONS}")));
        }
        if partitions.is_empty() {
            return Ok(Survey { identity, ..Survey::default() });
        }
        let firsts = self.explained(self.list_offsets(&partitions, Offset::Beginning, TIMEOUT))?;
        let answering: Vec<Partition> = firsts.keys().cloned().collect();
        let ends = self.explained(self.list_offsets(&answering, Offset::End, TIMEOUT)).unwrap_or_default();
        let bounds = |partition: &Partition| {
            let (first, end) = (*firsts.get(partition)?, *ends.get(partition)?);
            (first >= 0 && end >= 0).then_some(Bounds { first, end: end.max(first) })
        };
        let partitions = partitions.iter().map(|partition| (partition.clone(), bounds(partition))).collect();
        Ok(Survey { identity, partitions })
    }

    /// The ids that the cluster and the topics of these partitions have now.
    pub fn identity(&self, partitions: &Offsets, timeout: Duration) -> Result<Identity, KafkaError> {
        let names: BTreeSet<&str> = partitions.keys().map(|partition| &*partition.topic).collect();
        Ok(self.identify(&names.into_iter().map(str::to_owned).collect::<Vec<_>>(), timeout)?.0)
    }

    /// The first offset of each partition whose record is stamped at or after a time, or -1 if there is none.
    pub fn offsets_at(&self, partitions: &[Partition], millis: i64) -> Result<Offsets, KafkaError> {
        self.explained(self.list_offsets(partitions, Offset::Offset(millis), TIMEOUT))
    }

    fn identify(&self, names: &[String], timeout: Duration) -> Result<(Identity, Vec<TopicInfo>), KafkaError> {
        let found = if names.is_empty() { Vec::new() } else { self.explained(self.describe_anywhere(names, timeout))? };
        let topics = found.iter().filter_map(|topic| Some((topic.name.clone(), topic.id.clone()?))).collect();
        Ok((Identity { cluster: self.cluster_id(timeout), topics }, found))
    }

    /// Stays with one broker until it fails. Left to itself, librdkafka would ask a random one, dead or alive.
    fn describe_anywhere(&self, names: &[String], timeout: Duration) -> Result<Vec<TopicInfo>, KafkaError> {
        let brokers = || self.brokers.lock().unwrap_or_else(PoisonError::into_inner);
        if brokers().is_empty() {
            *brokers() = self.metadata(false, timeout)?.0;
        }
        let broker = brokers().first().copied().ok_or_else(|| KafkaError("the cluster lists no broker".into()))?;
        self.describe(broker, names, timeout).inspect_err(|_| brokers().retain(|other| *other != broker))
    }

    /// A failed request says only that it timed out. The connection's last error says why.
    fn explained<T>(&self, result: Result<T, KafkaError>) -> Result<T, KafkaError> {
        result.map_err(|error| match self.take_error() {
            Some(cause) => KafkaError(format!("{error} ({cause})")),
            None => error,
        })
    }
}

fn is_internal(topic: &str) -> bool {
    matches!(topic, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}
