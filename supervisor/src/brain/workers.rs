//! The registry of workers: who was heard when, and which tasks each one carries.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_common::protocol::{Heartbeat, TaskId, WorkerId};
use millrace_common::time::Moment;

use crate::state::{Replica, Staff};

/// After this silence a worker's leaders hand over to their followers.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// After this silence its tasks are placed elsewhere. A restart that is quicker keeps their local work.
const LOST_AFTER: Duration = Duration::from_secs(10);
/// A longer gap between two steps means that the supervisor itself stood still.
const LONGEST_STEP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Live,
    /// It has tasks, and has had no time yet to find this supervisor.
    Awaited,
    Silent,
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct Worker {
    /// Empty until it is heard.
    pub url: String,
    pub capacity: usize,
    pub disabled: bool,
    pub storage_works: bool,
    pub tasks: BTreeMap<TaskId, Seat>,
    heard: Duration,
}

#[derive(Clone, Debug)]
pub struct Seat {
    pub pipeline: String,
    pub group: u32,
}

pub struct Workers {
    known: BTreeMap<WorkerId, Worker>,
    /// How long this supervisor has been listening. Its own stalls do not count as a worker's silence.
    awake: Duration,
    last_step: Moment,
}

impl Workers {
    pub(super) fn new(now: Moment) -> Self {
        Self { known: BTreeMap::new(), awake: Duration::ZERO, last_step: now }
    }

    pub(super) fn pass_time(&mut self, now: Moment) {
        self.awake += now.saturating_sub(self.last_step).min(LONGEST_STEP);
        self.last_step = now;
    }

    pub(super) fn heard(&mut self, heartbeat: &Heartbeat) -> &Worker {
        if !self.known.contains_key(&heartbeat.id) {
            self.known.retain(|_, worker| !worker.tasks.is_empty() || self.awake - worker.heard < LOST_AFTER);
        }
        let worker = self.known.entry(heartbeat.id.clone()).or_default();
        worker.url.clone_from(&heartbeat.url);
        (worker.capacity, worker.disabled) = (heartbeat.capacity, heartbeat.disabled);
        (worker.storage_works, worker.heard) = (heartbeat.storage_works, self.awake);
        worker
    }

    pub fn get(&self, id: &str) -> Option<&Worker> {
        self.known.get(id)
    }

    pub fn presence(&self, id: &str) -> Presence {
        let Some(worker) = self.known.get(id) else { return Presence::Lost };
        match self.awake - worker.heard {
            silence if silence >= LOST_AFTER => Presence::Lost,
            silence if silence >= SILENT_AFTER => Presence::Silent,
            _ if worker.url.is_empty() => Presence::Awaited,
            _ => Presence::Live,
        }
    }

    pub fn live(&self) -> impl Iterator<Item = (&WorkerId, &Worker)> {
        self.known.iter().filter(|(id, _)| self.presence(id) == Presence::Live)
    }

    /// The worker of a replica, if it is live.
    pub fn of(&self, replica: &Replica) -> Option<&Worker> {
        self.get(&replica.worker).filter(|_| self.presence(&replica.worker) == Presence::Live)
    }

    /// The least loaded worker that can take another task of a group. Ties rotate, which spreads the leaders.
    pub(super) fn place(&self, group: u32, beside: &[Replica]) -> Option<WorkerId> {
        let free = |(id, worker): &(&WorkerId, &Worker)| {
            !worker.disabled && worker.tasks.len() < worker.capacity && beside.iter().all(|other| other.worker != **id)
        };
        let mut candidates: Vec<_> = self.live().filter(free).collect();
        let turn = (group as usize).checked_rem(candidates.len())?;
        candidates.rotate_left(turn);
        candidates.into_iter().min_by_key(|(_, worker)| worker.tasks.len()).map(|(id, _)| id.clone())
    }

    /// Counts a group's tasks against their workers. This comes before they are stored, so that two
    /// pipelines cannot take the same free place.
    pub(super) fn reserve(&mut self, pipeline: &str, group: u32, staff: &Staff) {
        for replica in &staff.tasks {
            let unheard = || Worker { heard: self.awake, ..Worker::default() };
            let worker = self.known.entry(replica.worker.clone()).or_insert_with(unheard);
            worker.tasks.insert(replica.id.clone(), Seat { pipeline: pipeline.to_owned(), group });
        }
    }

    /// Frees the places of a pipeline's tasks, but for those that it `keeps`.
    pub(super) fn release(&mut self, pipeline: &str, keeps: impl Fn(u32, &str) -> bool) {
        for worker in self.known.values_mut() {
            worker.tasks.retain(|task, seat| seat.pipeline != pipeline || keeps(seat.group, task));
        }
    }
}
