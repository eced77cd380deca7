//! Setting committed offsets other than by publishing: first offsets, and resets. Each is a ledger entry.

use std::collections::BTreeMap;

use millrace_common::kafka::{Bounds, Identity, Survey};
use millrace_common::offsets::{Offsets, Partition};
use millrace_common::protocol::{Lost, Refusal};

use super::{Pipeline, Presence, Step};
use crate::state::{Change, Mode, Move, MoveKind};

impl Pipeline {
    /// Stores where new partitions start, before any task reads them.
    pub(super) fn discover(&self) -> Option<Change> {
        let ((_, survey), state) = (self.survey()?, &self.state);
        let wanted = state.mode == Mode::Running || !self.flushes.is_empty();
        if !wanted || (!state.anchored && survey.unanswered().is_some()) {
            return None;
        }
        let from_the_end = !state.anchored && !state.spec().io.use_earliest_offset;
        let new = survey.partitions.iter().filter(|(partition, _)| !state.committed.contains_key(*partition));
        let moves: Vec<Move> = new
            .filter(|(partition, _)| state.identity.mismatch(&survey.identity, &partition.topic).is_none())
            .filter_map(|(partition, bounds)| {
                let (to, cause) =
                    if from_the_end { ((*bounds)?.end, "latest") } else { ((*bounds)?.first, "earliest") };
                let (partition, cause) = (partition.clone(), format!("starts at the {cause} offset"));
                Some(Move { partition, kind: MoveKind::Start, from: None, to: Some(to), cause })
            })
            .collect();
        (!moves.is_empty() || !state.anchored).then(|| self.moving(moves, survey))
    }

    /// An operator's reset, checked against a survey that was made for it.
    pub(super) fn reset(&self, offsets: Option<Offsets>) -> Result<Change, Refusal> {
        let unknown = |what: String| Refusal::Unavailable(format!("Kafka does not tell the offsets of {what}; retry"));
        let (_, survey) = self.survey().ok_or_else(|| unknown(self.state.spec().io.topics.to_string()))?;
        if let Some(partition) = survey.unanswered() {
            return Err(unknown(partition.to_string()));
        }
        let Some(offsets) = offsets else {
            let earliest = self.state.spec().io.use_earliest_offset;
            let start = |Bounds { first, end }| if earliest { first } else { end };
            let all = survey.partitions.iter().map(|(partition, bounds)| (partition.clone(), bounds.map(start)));
            let gone = self.committed().keys().map(|partition| (partition.clone(), None)).collect::<Vec<_>>();
            return Ok(self.resetting(gone.into_iter().chain(all).collect(), survey, "an operator's reset"));
        };
        for (partition, offset) in offsets.iter() {
            let problem = match survey.bounds(partition) {
                None => format!("{partition} is not a partition of this pipeline; its status lists them"),
                Some(Bounds { first, end }) if !(first..=end).contains(offset) => {
                    format!("{partition} cannot resume at {offset}; give an offset from {first} to {end}")
                }
                Some(_) => continue,
            };
            return Err(Refusal::Invalid(problem));
        }
        let targets = offsets.iter().map(|(partition, offset)| (partition.clone(), Some(*offset))).collect();
        Ok(self.resetting(targets, survey, "an operator's resetOffsets"))
    }

    /// With `resetOffsetAutomatically`, skips as little as gets a halted group going again.
    pub(super) fn reset_automatically(&self, step: &Step<'_>) -> Option<Change> {
        let (_, survey) = self.survey().filter(|(_, survey)| survey.unanswered().is_none())?;
        if !self.state.spec().tuning.reset_automatically {
            return None;
        }
        if let Some(cause) = self.replaced_log() {
            return Some(self.resetting(BTreeMap::new(), survey, &format!("resetOffsetAutomatically: {cause}")));
        }
        self.state.groups.iter().find_map(|(number, group)| {
            // Whatever the tasks have read before the loss is published first.
            let stuck = self.lost_offsets(*number, step).into_iter().filter(|(Lost { partition, offset, .. }, _)| {
                let ends_later = |end: &Offsets| end.get(partition).is_some_and(|end| end > offset);
                let holder = group.sequences.iter().find(|sequence| sequence.end.as_ref().is_none_or(ends_later));
                holder.is_some_and(|holder| {
                    let start = holder.start.get(partition);
                    start == self.state.committed.get(partition) && (holder.end.is_some() || start == Some(offset))
                })
            });
            let (mut targets, mut causes) = (BTreeMap::new(), Vec::new());
            for (Lost { partition, .. }, cause) in stuck {
                let Bounds { first, end } = survey.bounds(partition)?;
                targets.insert(partition.clone(), Some((*self.state.committed.get(partition)?).clamp(first, end)));
                causes.push(cause);
            }
            Some(self.resetting(targets, survey, &format!("resetOffsetAutomatically: {}", causes.first()?)))
        })
    }

    /// Why the stored offsets do not belong to the log that Kafka has now, if so.
    pub(super) fn replaced_log(&self) -> Option<String> {
        let (_, survey) = self.survey()?;
        let mut partitions = survey.partitions.keys().filter(|partition| partition.number == 0);
        partitions.find_map(|partition| self.state.identity.mismatch(&survey.identity, &partition.topic))
    }

    /// The offsets that no replica of a group can get past, as a survey made since confirms, each with the cause.
    pub(super) fn lost_offsets(&self, number: u32, step: &Step<'_>) -> Vec<(&Lost, String)> {
        let (Some((surveyed, survey)), Some(plan)) = (self.survey(), self.plan(number)) else { return Vec::new() };
        let staff = &self.group(number).staff;
        let present = staff.tasks.iter().filter(|task| step.workers.presence(&task.worker) < Presence::Lost);
        let current = |task: &str| {
            let contact = self.contact(number, task).filter(|contact| contact.lost_since < surveyed)?;
            contact.report.as_ref().filter(|report| report.plan == plan.version)
        };
        let Some(reports) = present.map(|task| current(&task.id)).collect::<Option<Vec<_>>>() else {
            return Vec::new();
        };
        if reports.iter().any(|report| report.lost.is_empty()) {
            return Vec::new();
        }
        let leaders = reports.iter().filter(|report| staff.leads(&report.task)).flat_map(|report| &report.lost);
        leaders.filter_map(|lost| Some((lost, describe_loss(lost, survey.bounds(&lost.partition)?)?))).collect()
    }

    /// Moves `targets`. Offsets in a log that has been replaced cannot stay either, and go to its beginning.
    fn resetting(&self, mut targets: BTreeMap<Partition, Option<i64>>, survey: &Survey, cause: &str) -> Change {
        let state = &self.state;
        let replaced = |partition: &Partition| state.identity.mismatch(&survey.identity, &partition.topic).is_some();
        for partition in state.committed.keys().chain(survey.partitions.keys()).filter(|at| replaced(at)) {
            targets.entry(partition.clone()).or_insert(survey.bounds(partition).map(|bounds| bounds.first));
        }
        let moves = targets.into_iter().map(|(partition, to)| {
            let from = state.committed.get(&partition).copied();
            let kind = match (from, to) {
                (None, _) => MoveKind::Start,
                (Some(from), Some(to)) if !replaced(&partition) && to > from => MoveKind::Gap,
                (Some(_), Some(_)) if !replaced(&partition) => MoveKind::Rewind,
                _ => MoveKind::NewLog,
            };
            Move { partition, kind, from, to, cause: cause.to_owned() }
        });
        self.moving(moves.collect(), survey)
    }

    fn moving(&self, moves: Vec<Move>, survey: &Survey) -> Change {
        let mut identity = self.state.identity.clone();
        for topic in moves.iter().map(|moved| &moved.partition.topic) {
            let Identity { cluster, topics } = &survey.identity;
            identity.cluster = cluster.clone().or(identity.cluster);
            identity.topics.remove(topic);
            identity.topics.extend(topics.get(topic).map(|id| (topic.clone(), id.clone())));
        }
        let affected =
            self.state.groups.iter().filter(|(_, group)| moves.iter().any(|one| group.reads(&one.partition)));
        Change::Move { abandon: affected.map(|(number, _)| *number).collect(), moves, identity }
    }
}

fn describe_loss(Lost { partition, offset, diverged }: &Lost, Bounds { first, end }: Bounds) -> Option<String> {
    if *offset < first {
        Some(format!("{partition} must resume at offset {offset}, which has expired: Kafka now starts at {first}"))
    } else if *diverged || *offset > end {
        Some(format!(
            "{partition} must resume at offset {offset}, but its log was truncated before that and now ends at {end}"
        ))
    } else {
        None
    }
}
