//! Which tasks a group has, where they run, and which of them leads.

use std::time::Duration;

use millrace_common::names::slug;
use millrace_common::protocol::{Service, TaskId, TaskStatus};

use super::{Pipeline, Presence, Step};
use crate::state::{Change, Replica, Staff};

/// How long a leader may go on reading a sequence that a follower has completed.
const LEADER_MAY_TRAIL: Duration = Duration::from_secs(3);
/// How long a leader may fail to upload while a follower's worker can write.
const LEADER_MAY_FAIL: Duration = Duration::from_secs(5);

impl Pipeline {
    pub(super) fn restaff(&self, step: &Step<'_>) -> Option<Change> {
        self.state.groups.iter().find_map(|(&number, group)| {
            let staff = self.staff_for(number, step);
            (staff != group.staff).then_some(Change::Staff { group: number, staff })
        })
    }

    /// The replicas that a group should have.
    pub(super) fn replicas_wanted(&self, number: u32) -> usize {
        let idle = self.group(number).sequences.is_empty() && !self.shares.contains_key(&number);
        if idle { 0 } else { self.state.spec().io.replicas }
    }

    fn staff_for(&self, number: u32, step: &Step<'_>) -> Staff {
        let (before, wanted) = (&self.group(number).staff, self.replicas_wanted(number));
        let presence = |replica: &Replica| step.workers.presence(&replica.worker);
        let draining = |replica: &Replica| step.workers.get(&replica.worker).is_some_and(|worker| worker.disabled);
        let stays = |replica: &Replica| presence(replica) < Presence::Lost && !draining(replica);
        let stopped = |task| self.report(number, task).is_some_and(|report| report.status == TaskStatus::Stopped);

        let mut tasks: Vec<Replica> =
            before.tasks.iter().filter(|task| wanted > 0 && !stopped(&task.id)).cloned().collect();
        while tasks.iter().filter(|task| stays(task)).count() < wanted
            && let Some(worker) = step.workers.place(number, &tasks)
        {
            tasks.push(Replica { id: self.new_task_id(number, tasks.len()), worker });
        }
        let leader = self.choose_leader(number, &tasks, step);
        let leads = |replica: &Replica| leader.as_ref() == Some(&replica.id);
        // A task that nothing can replace is kept, since its worker may come back with its local work.
        if tasks.iter().any(|task| leads(task) && stays(task) && presence(task) == Presence::Live) {
            tasks.retain(stays);
            while tasks.len() > wanted
                && let Some(surplus) = tasks.iter().rposition(|task| !leads(task))
            {
                tasks.remove(surplus);
            }
        }
        Staff { term: before.term + u64::from(leader != before.leader), leader, tasks }
    }

    fn new_task_id(&self, group: u32, index: usize) -> TaskId {
        let state = &self.state;
        format!("index_kafka_{}_{}_{group}_{}_{index}", slug(&state.id), state.uid, state.revision + 1)
    }

    /// A slow upload or an outage that all share is no reason for a change: the next leader would do no better.
    fn choose_leader(&self, number: u32, tasks: &[Replica], step: &Step<'_>) -> Option<TaskId> {
        let (group, observed) = (self.group(number), &self.groups[&number]);
        let oldest = group.sealed().first().map(|sealed| sealed.number);
        let report = |task: &Replica| self.report(number, &task.id);
        let completed =
            |task: &Replica| oldest.is_some() && report(task).is_some_and(|report| report.complete == oldest);
        let draining = |task: &Replica| step.workers.of(task).is_some_and(|worker| worker.disabled);
        let best = |fit: &dyn Fn(&Replica) -> bool| {
            let followers = tasks.iter().filter(|task| !group.staff.leads(&task.id) && step.workers.of(task).is_some());
            let merit = |task: &&Replica| (!draining(task), completed(task), report(task).is_some());
            followers.filter(|task| fit(task)).rev().max_by_key(merit)
        };

        let Some(leader) = tasks.iter().find(|task| group.staff.leads(&task.id)) else {
            return best(&|_| true).or(tasks.first()).map(|task| task.id.clone());
        };
        let successor = if step.workers.presence(&leader.worker) >= Presence::Silent {
            best(&|_| true)
        } else if draining(leader) {
            // What the leader has sealed is published first, unless the successor has it too.
            best(&|task| !draining(task) && report(task).is_some() && (completed(task) || !completed(leader)))
        } else if observed.storage_doubt_since.is_some_and(|since| step.now >= since + LEADER_MAY_FAIL) {
            best(&|task| !draining(task) && step.workers.of(task).is_some_and(|worker| worker.storage_works))
        } else if !completed(leader) {
            let since = |task: &Replica| Some(self.contact(number, &task.id)?.complete_since.max(observed.term_since));
            let overdue = |since| step.now >= since + LEADER_MAY_TRAIL;
            best(&|task| !draining(task) && completed(task) && since(task).is_some_and(overdue))
        } else {
            None
        };
        Some(successor.unwrap_or(leader).id.clone())
    }

    /// Whether `task` follows a leader that cannot write to the object store.
    pub(super) fn could_relieve(&self, number: u32, task: &str) -> bool {
        let leader = self.group(number).staff.leader.as_deref().filter(|leader| *leader != task);
        let report = leader.and_then(|leader| self.report(number, leader));
        report.is_some_and(|report| report.troubles.contains_key(&Service::Storage))
    }

    pub(super) fn watch_storage_doubts(&mut self, step: &Step<'_>) {
        for number in self.groups.keys().copied().collect::<Vec<_>>() {
            let can_write = |task: &&Replica| step.workers.of(task).is_some_and(|worker| worker.storage_works);
            let mut able = self.group(number).staff.tasks.iter().filter(can_write);
            let in_doubt = able.any(|task| self.could_relieve(number, &task.id));
            let since = &mut self.observed(number).storage_doubt_since;
            *since = in_doubt.then(|| since.unwrap_or(step.now));
        }
    }
}
