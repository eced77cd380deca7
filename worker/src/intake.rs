//! The record path: runs of records go through the task's window into the buffer of their sequence.

use std::collections::BTreeMap;

use millrace_common::kafka::Record;
use millrace_common::offsets::Partition;
use millrace_common::protocol::Anchor;
use millrace_common::time::Moment;
use tracing::warn;

use crate::rows::{Buffer, Decoder};
use crate::source::Intake;
use crate::stats::Stats;
use crate::task::{Tally, Task, Window};

/// The rows that a task has read and not yet persisted.
#[derive(Default)]
pub struct Buffers {
    by_sequence: BTreeMap<u64, Box<Buffer>>,
    by_spec_version: BTreeMap<u64, Decoder>,
}

impl Buffers {
    pub fn take(&mut self, sequence: u64) -> Option<Box<Buffer>> {
        self.by_sequence.remove(&sequence)
    }

    pub fn forget_old_specs(&mut self, task: &Task) {
        self.by_spec_version.retain(|version, _| task.plan().recipes.contains_key(version));
    }
}

pub struct TableIntake<'a> {
    pub task: &'a mut Task,
    pub buffers: &'a mut Buffers,
    pub stats: &'a mut Stats,
    pub now: Moment,
    /// The records taken so far.
    pub read: u64,
}

impl Intake for TableIntake<'_> {
    fn records(&mut self, partition: &Partition, records: &[impl Record]) -> usize {
        let mut rest = records;
        while let Some(next) = rest.first() {
            let count = match self.task.window(partition, next.offset(), self.now) {
                Window::Wait => break,
                Window::Skip { until } => rest.partition_point(|record| record.offset() < until),
                Window::Take { sequence, until, room } => {
                    let wanted = &rest[..rest.partition_point(|record| record.offset() < until)];
                    self.take(sequence, partition, wanted, |tally| room.is_used_up_by(tally))
                }
            };
            rest = &rest[count..];
        }
        records.len() - rest.len()
    }

    fn end(&mut self, partition: &Partition, offset: i64) -> bool {
        match self.task.window(partition, offset, self.now) {
            Window::Wait => return false,
            Window::Skip { .. } => {}
            Window::Take { sequence, .. } => self.task.took(sequence, partition, offset, &Tally::default(), self.now),
        }
        true
    }
}

impl TableIntake<'_> {
    /// Takes at least one record, and returns how many.
    fn take(
        &mut self,
        number: u64,
        partition: &Partition,
        records: &[impl Record],
        is_full: impl Fn(&Tally) -> bool,
    ) -> usize {
        let plan = self.task.plan();
        let sequence = plan.sequences.iter().find(|sequence| sequence.number == number).expect("the window names it");
        let recipe = &plan.recipes[&sequence.spec_version];
        let decoder =
            self.buffers.by_spec_version.entry(sequence.spec_version).or_insert_with(|| Decoder::new(recipe.clone()));
        let buffer = self.buffers.by_sequence.entry(number).or_insert_with(|| Box::new(Buffer::new(recipe.clone())));

        let mut tally = Tally::default();
        for record in records {
            if let Some(fault) = decoder.decode(partition, record, buffer, &mut tally) {
                let tuning = &recipe.spec.tuning;
                self.stats.save_fault(
                    &fault,
                    record.value().unwrap_or_default(),
                    tuning.max_saved_parse_exceptions,
                    self.now,
                );
                if tuning.log_parse_exceptions {
                    warn!(pipeline = plan.pipeline, %partition, offset = record.offset(), "{}", fault.cause);
                }
            }
            if is_full(&tally) {
                break;
            }
        }
        let last = &records[tally.counts.records as usize - 1];
        tally.anchor = last.leader_epoch().map(|leader_epoch| Anchor { offset: last.offset() + 1, leader_epoch });
        self.task.took(number, partition, last.offset() + 1, &tally, self.now);
        self.read += tally.counts.records;
        tally.counts.records as usize
    }
}
