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
/// If the others leave the task with time to spare for this long, as behind a silent broker, nothing rests.
const MOST_SLACK: Duration = Duration::from_millis(250);
/// A resting lane's time to start again.
const UNTIL_WOKEN: Moment = Moment::MAX;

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
        let lane = self.lane(partition);
        lane.spent += bytes;
        let spent = lane.spent;
        if (spent - bytes) / short == spent / short || !lane.fetching || lane.is_awaited() {
            return;
        }
        let is_owed = |other: &Partition, lane: &Lane| {
            (lane.is_awaited() || spent >= turn && lane.spent < turn / 2)
                && lane.fetching
                && self.client.last_known_end(other).is_none_or(|end| lane.position < end)
        };
        let owed = self.lanes.iter().filter(|(other, lane)| is_owed(other, lane));
        let owed: BTreeSet<Partition> = owed.map(|(other, _)| other.clone()).collect();
        if !owed.is_empty() {
            self.owed = owed;
            self.stop(partition, UNTIL_WOKEN);
        } else if spent >= turn {
            self.begin_turns(now);
        }
    }

    pub(super) fn note_caught_up(&mut self, partition: &Partition, now: Moment) {
        self.lane(partition).spent = 0;
        if self.owed.remove(partition) && self.owed.is_empty() {
            self.begin_turns(now);
        }
    }

    /// Notes whether a call for records has found all the work that the task can do.
    pub(super) fn note_slack(&mut self, is_busy: bool, now: Moment) {
        self.slack_since = (!self.owed.is_empty() && !is_busy).then(|| self.slack_since.unwrap_or(now));
        if self.slack_since.is_some_and(|since| now >= since + MOST_SLACK) {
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
        (self.owed, self.slack_since) = (BTreeSet::new(), None);
    }
}
