//! The record path of a mirror: runs of records go from the reader to the courier, as the task admits them.

use std::time::Duration;

use millrace_common::kafka::{KafkaError, Record};
use millrace_common::offsets::Partition;
use millrace_common::protocol::Service;
use millrace_common::time::Moment;

use crate::courier::{Courier, Parcel};
use crate::intake::Buffers;
use crate::source::Intake;
use crate::task::{Fate, Opening, Task};

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// A task's courier, while it leads a mirror.
#[derive(Default)]
pub struct Relay {
    courier: Option<Courier>,
    /// Why there is no courier or no producer, and when to try again.
    failure: Option<(KafkaError, Moment)>,
    /// Why the records of some topic have nowhere to go.
    closed: Option<String>,
}

impl Relay {
    /// Takes in reports, and accounts for what they settle. Returns whether there were any.
    pub fn collect(&mut self, task: &mut Task, buffers: &mut Buffers, now: Moment) -> bool {
        let Some(destination) = task.destination() else { return false };
        self.failure.take_if(|(_, until)| *until <= now);
        if self.courier.is_none() && self.failure.is_none() {
            let made = Courier::new(destination, &task.plan().source);
            self.courier = made.map_err(|error| self.failure = Some((error, now + RECONNECT_AFTER))).ok();
        }
        let Some(courier) = &mut self.courier else { return false };
        let any = courier.collect(now, |tickets, delivery| task.delivered(tickets, delivery, now));
        self.closed = None;
        task.close_routes(|partition| {
            courier.place(&partition.topic).map_err(|cause| self.closed = cause.or(self.closed.take())).is_err()
        });
        task.account(now, |sequence, partition, fate, tally| match fate {
            Fate::Delivered(offsets) => buffers.without_rows(sequence).delivered(partition, offsets, tally),
            Fate::Rejected(record, cause) => {
                let cause = format!(
                    "the destination refuses the record, of {} bytes: {cause}",
                    record.value().map_or(0, <[u8]>::len)
                );
                buffers.without_rows(sequence).reject(partition, record, &cause, false, tally);
            }
        });
        any
    }

    pub fn intake<'a>(&'a mut self, task: &'a mut Task, now: Moment) -> Option<MirrorIntake<'a>> {
        let courier = self.courier.as_mut().filter(|_| self.failure.is_none())?;
        Some(MirrorIntake { task, courier, failure: &mut self.failure, now, read: 0 })
    }

    pub fn trouble(&self, task: &Task, now: Moment) -> Option<(Service, String)> {
        let failure =
            self.failure.as_ref().map(|(error, _)| format!("no producer can be made from producerProperties: {error}"));
        failure.or(self.closed.clone()).map(|cause| (Service::Destination, cause)).or_else(|| {
            let (service, cause) = task.delivery_trouble(now)?;
            let detail = self.courier.as_ref().and_then(Courier::last_error).map(|error| format!(" ({error})"));
            Some((service, cause + &detail.unwrap_or_default()))
        })
    }
}

pub struct MirrorIntake<'a> {
    task: &'a mut Task,
    courier: &'a mut Courier,
    failure: &'a mut Option<(KafkaError, Moment)>,
    now: Moment,
    /// The records sent so far.
    pub read: u64,
}

impl Intake for MirrorIntake<'_> {
    fn records(&mut self, source: &Partition, records: &[impl Record]) -> usize {
        let (Ok(place), Some(Opening { lane, until, budget })) =
            (self.courier.place(&source.topic), self.task.opening(source, self.now))
        else {
            return 0;
        };
        let known = records.partition_point(|record| record.offset() < lane.next());
        for (index, record) in records.iter().enumerate().skip(known) {
            if record.offset() >= until {
                lane.reach(until);
                return index;
            }
            let parcel = Parcel { source, record, place_in_lane: record.offset(), cause: None };
            match self.courier.offer(&parcel, &place, lane, budget, self.now) {
                Ok(true) => self.read += 1,
                Ok(false) => return index,
                Err(error) => {
                    *self.failure = Some((error, self.now + RECONNECT_AFTER));
                    return index;
                }
            }
        }
        records.len()
    }

    fn end(&mut self, source: &Partition, offset: i64) -> bool {
        self.task.opening(source, self.now).is_some_and(|Opening { lane, until, .. }| {
            lane.reach(offset.min(until));
            offset <= until
        })
    }

    fn is_congested(&self) -> bool {
        self.task.is_congested(self.now)
    }
}
