//! Partitions take turns at a backlog.
//!
//! A fetch is filled from its first partition on, and whenever its queue has been full librdkafka puts the same one
//! first. Left to that, a task would read one backlog to its end while retention ate the others, and in lasting
//! overload it would never get to them. So a partition that has had its turn *rests* until the others have had theirs.
//! Resting throws away what was fetched ahead, so turns are long, unless a sealed sequence waits for another partition.

use std::collections::BTreeSet;
use std::time::Duration;

use millrace_common::offsets::Partition;
use millrace_common::time::Moment;

use super::{Lane, Source};

/// In full queues.
const TURN: u64 = 64;
const SHORT_TURN: u64 = 8;
/// Rests end once the owed partitions have given the task too little to do for this long, as behind a silent broker.
const MOST_WASTED: Duration = Duration::from_millis(250);
/// Too little is less than one part of its time in so many.
const PARTS: u32 = 10;
/// Between two calls that lie further apart, the task has not wanted records.
const LONGEST_GAP: Duration = Duration::from_millis(100);
/// A resting lane's time to start again.
const UNTIL_WOKEN: Moment = Moment::MAX;

/// The partitions for whose sake others rest, and whether they make use of that.
#[derive(Default)]
pub struct Owed {
    partitions: BTreeSet<Partition>,
    last_call: Moment,
    /// Whether the last call has delivered records of theirs.
    was_used: bool,
    wasted: Duration,
}

impl Owed {
    fn new(partitions: BTreeSet<Partition>, now: Moment) -> Owed {
        Owed { partitions, last_call: now, ..Owed::default() }
    }

    /// Counts the time since the last call for records.
    fn is_in_vain(&mut self, now: Moment) -> bool {
        let gap = now.saturating_sub(std::mem::replace(&mut self.last_call, now)).min(LONGEST_GAP);
        let earned = if std::mem::take(&mut self.was_used) { gap * PARTS } else { Duration::ZERO };
        self.wasted = (self.wasted + gap).saturating_sub(earned);
        self.wasted >= MOST_WASTED
    }
}

impl Lane {
    /// Whether a sealed sequence needs more of it.
    fn is_awaited(&self) -> bool {
        self.needed() < self.sealed_end
    }

    pub(super) fn wake_if_awaited(&mut self) {
        if self.not_before == UNTIL_WOKEN && self.is_awaited() {
            self.not_before = Moment::ZERO;
        }
    }
}

impl Source {
    /// Counts what a partition has delivered, and lets it rest if that keeps others waiting.
    pub(super) fn spend(&mut self, partition: &Partition, bytes: u64, now: Moment) {
        let [short, turn] = [SHORT_TURN, TURN].map(|queues| queues * self.sizing.queue_bytes());
        self.owed.was_used |= self.owed.partitions.contains(partition);
        let lane = self.lane(partition);
        lane.spent += bytes;
        let spent = lane.spent;
        if (spent - bytes) / short == spent / short || !lane.fetching || lane.is_awaited() {
            return;
        }
        let is_owed = |other: &Partition, lane: &Lane| {
            (lane.is_awaited() || spent >= turn && lane.spent < turn - short)
                && lane.fetching
                && self.client.last_known_end(other).is_none_or(|end| lane.position < end)
        };
        let owed = self.lanes.iter().filter(|(other, lane)| is_owed(other, lane));
        let owed: BTreeSet<Partition> = owed.map(|(other, _)| other.clone()).collect();
        if !owed.is_empty() {
            self.owed = Owed::new(owed, now);
            self.stop(partition, UNTIL_WOKEN);
        } else if spent >= turn {
            self.begin_turns(now);
        }
    }

    pub(super) fn note_caught_up(&mut self, partition: &Partition, now: Moment) {
        self.lane(partition).spent = 0;
        if self.owed.partitions.remove(partition) && self.owed.partitions.is_empty() {
            self.begin_turns(now);
        }
    }

    pub(super) fn end_vain_rests(&mut self, now: Moment) {
        if !self.owed.partitions.is_empty() && self.owed.is_in_vain(now) {
            self.begin_turns(now);
        }
    }

    fn begin_turns(&mut self, now: Moment) {
        for lane in self.lanes.values_mut() {
            lane.spent = 0;
            if lane.not_before == UNTIL_WOKEN {
                (lane.not_before, self.next_start) = (now, Some(now));
            }
        }
        self.owed = Owed::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond at which rests end, if owed partitions keep the task at work for a part of each 200.
    fn end_of_rests(busy_millis: u64) -> Option<u64> {
        let mut owed = Owed::default();
        (1..60_000).find(|millis| {
            owed.was_used = millis % 200 < busy_millis;
            owed.is_in_vain(Duration::from_millis(*millis))
        })
    }

    #[test]
    fn rests_last_for_a_backlog_and_not_for_silence_or_a_trickle() {
        assert_eq!([0, 3, 40, 200].map(end_of_rests), [Some(250), Some(282), None, None]);
    }
}
