//! A pipeline's ledger as of one revision, and whether it tiles.

use anyhow::Result;
use millrace_common::kafka::Identity;
use millrace_common::offsets::{Offsets, Partition, PerPartition};
use millrace_common::protocol::Counts;
use millrace_common::spec::Connection;
use millrace_supervisor::state::MoveKind;
use millrace_supervisor::store::SequenceState;
use serde::Deserialize;

use super::{Findings, Ranges};
use crate::client::Client;

#[derive(Deserialize)]
pub struct Source {
    revision: u64,
    /// The group and number of each sequence that was sealed and not yet published.
    sealed: Vec<(u32, u64)>,
    committed: Offsets,
    pub identity: Identity,
    /// `None` if it has secrets, which no reply holds.
    pub connection: Option<Connection>,
    pub storage: String,
}

#[derive(Deserialize)]
pub struct Sequence {
    pub id: u64,
    group: u32,
    number: u64,
    state: SequenceState,
    pub start: Offsets,
    pub end: Offsets,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Deserialize)]
struct Move {
    revision: u64,
    kind: MoveKind,
    topic: String,
    partition: i32,
    from: Option<i64>,
    to: Option<i64>,
    cause: String,
}

pub struct Ledger {
    pub source: Source,
    pub published: Vec<Sequence>,
    moves: Vec<Move>,
}

/// What the ledger says of the log that a partition has now.
#[derive(Default)]
pub struct Log {
    /// Entries up to this revision belong to an earlier log of the same name.
    pub since: u64,
    pub published: Ranges,
    reached: Option<i64>,
}

impl Sequence {
    pub fn name(&self) -> String {
        format!("sequence {} of group {}", self.number, self.group)
    }
}

impl Ledger {
    /// The pipeline may be running. Whatever has happened since the first call is left out.
    pub async fn fetch(client: &Client, id: &str) -> Result<Ledger> {
        let source: Source = client.get(id, &["source"]).await?;
        let (mut published, mut moves): (Vec<Sequence>, Vec<Move>) =
            (client.get(id, &["sequences"]).await?, client.get(id, &["moves"]).await?);
        published.retain(|sequence| {
            let was_sealed = source.sealed.contains(&(sequence.group, sequence.number));
            sequence.state == SequenceState::Published && sequence.id <= source.revision && !was_sealed
        });
        moves.retain(|moved| moved.revision <= source.revision);
        Ok(Ledger { source, published, moves })
    }

    /// Each entry must begin where the one before it ended, and the last must end at the committed offset.
    pub fn check_tiling(&self, findings: &mut Findings) -> PerPartition<Log> {
        let (mut logs, mut moves) = (PerPartition::<Log>::default(), self.moves.iter().peekable());
        for sequence in self.published.iter().map(Some).chain([None]) {
            while let Some(moved) = moves.next_if(|moved| sequence.is_none_or(|sequence| moved.revision < sequence.id))
            {
                let partition = Partition::new(moved.topic.as_str(), moved.partition);
                let log = logs.entry(partition.clone()).or_default();
                findings.faults.extend(log.step(&partition, moved.from, moved.to, "a reset"));
                match (moved.kind, moved.from.zip(moved.to)) {
                    (MoveKind::Gap, Some((from, to))) => {
                        findings.gaps.push(format!("{partition} [{from}, {to}): {}", moved.cause))
                    }
                    (MoveKind::Start | MoveKind::NewLog, _) => {
                        (log.since, log.published) = (moved.revision, Ranges::default())
                    }
                    _ => {}
                }
            }
            let Some(sequence) = sequence else { break };
            for (partition, &start) in sequence.start.iter() {
                let (log, end) = (logs.entry(partition.clone()).or_default(), sequence.end.get(partition).copied());
                findings.faults.extend(log.step(partition, Some(start), end, &sequence.name()));
                log.published.insert(start..end.unwrap_or(start));
            }
        }
        self.source.committed.keys().for_each(|partition| _ = logs.entry(partition.clone()).or_default());
        for (partition, log) in logs.iter_mut() {
            let committed = self.source.committed.get(partition).copied();
            findings.faults.extend(log.step(partition, committed, committed, "the committed offset"));
        }
        logs
    }
}

impl Log {
    fn step(&mut self, partition: &Partition, from: Option<i64>, to: Option<i64>, entry: &str) -> Option<String> {
        match (std::mem::replace(&mut self.reached, to), from) {
            (reached, from) if reached == from => None,
            (Some(reached), Some(from)) if reached < from => {
                Some(format!("{partition} [{reached}, {from}) is in no ledger entry, just before {entry}"))
            }
            (Some(reached), Some(from)) => {
                Some(format!("{partition} [{from}, {reached}) is in the ledger already, just before {entry}"))
            }
            _ => Some(format!("the ledger does not record where {partition} starts or ends, just before {entry}")),
        }
    }
}
