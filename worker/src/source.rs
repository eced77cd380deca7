//! A task's reader. It keeps one promise: what it delivers of a partition continues, with no record left out,
//! from a point at or before the one that the task needs.
//!
//! All partitions share one queue, so the records of a partition that must wait are set aside to get at the others.
//! When too many are, that partition stops fetching until they are taken.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millrace_common::kafka::{Client, Fetched, KafkaError, Message, OwnedRecord, Properties, Record};
use millrace_common::offsets::{Offsets, Partition, PerPartition};
use millrace_common::protocol::Lost;
use millrace_common::time::Moment;

use crate::task::Resume;

/// Commands are taken between batches, so this bounds how long a pause waits.
const BATCH: usize = 1000;
/// Up to this many records it is quicker to read through what the task already has than to fetch anew.
const READ_THROUGH: i64 = 100_000;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Whoever takes the records.
pub trait Intake {
    /// Returns how many of the records, from the first on, it has taken or does not need.
    fn records(&mut self, partition: &Partition, records: &[impl Record]) -> usize;
    /// The partition has nothing more before `offset`. Returns whether that was taken in.
    fn end(&mut self, partition: &Partition, offset: i64) -> bool;
}

pub struct Source {
    client: Arc<Client>,
    lanes: BTreeMap<Partition, Lane>,
    /// The lanes that have something set aside.
    waiting: BTreeSet<Partition>,
    aside_bytes: usize,
    most_aside_bytes: usize,
    /// Lanes that have stopped, and that librdkafka has not been told of yet.
    to_unassign: Vec<Partition>,
    /// The earliest time at which a lane that is not fetching could start.
    next_start: Option<Moment>,
    troubled: bool,
}

#[derive(Default)]
struct Lane {
    /// What the task needed when it was last asked.
    wanted: i64,
    /// Everything before this has been delivered.
    position: i64,
    fetching: bool,
    not_before: Moment,
    aside: VecDeque<OwnedRecord>,
    /// A readable end that follows what is set aside.
    end: Option<i64>,
    trouble: Option<Trouble>,
}

enum Trouble {
    Lost { diverged: bool },
    Failed(String),
}

/// The consumer's settings for a task with this much memory. A spec may ask for smaller fetches, but not larger.
pub fn settings(given: &Properties, memory: u64) -> Properties {
    let queue_bytes = (memory / 32).clamp(1 << 20, 8 << 20);
    let asked = given.get("fetch.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(u64::MAX);
    // A fetch lands whole, and takes many times its size once it is decompressed.
    let fetch_bytes = (queue_bytes / 4).min(asked);
    let mut settings = Properties::from([("fetch.wait.max.ms".into(), "100".into())]);
    settings.extend(given.clone());
    let ours = [
        ("queued.max.messages.kbytes", queue_bytes >> 10),
        ("queued.min.messages", queue_bytes / 512),
        ("fetch.max.bytes", fetch_bytes),
        ("message.max.bytes", fetch_bytes),
        // The default of a second would starve a reader that empties its queue in milliseconds.
        ("fetch.queue.backoff.ms", 10),
    ];
    settings.extend(ours.map(|(name, value)| (name.to_owned(), value.to_string())));
    settings
}

impl Source {
    pub fn new(settings: &Properties, memory: u64) -> Result<Source, KafkaError> {
        Ok(Source {
            client: Arc::new(Client::new(settings)?),
            lanes: BTreeMap::new(),
            waiting: BTreeSet::new(),
            aside_bytes: 0,
            most_aside_bytes: (memory / 8).min(32 << 20) as usize,
            to_unassign: Vec::new(),
            next_start: None,
            troubled: false,
        })
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Whether [`Source::follow`] has a partition to start.
    pub fn is_due(&self, now: Moment) -> bool {
        self.next_start.is_some_and(|at| at <= now)
    }

    /// Brings every partition in line with what the task needs. After an error the source must be replaced.
    pub fn follow(&mut self, points: &PerPartition<Resume>, now: Moment) -> Result<(), KafkaError> {
        let astray = self.lanes.iter().filter(|(partition, lane)| {
            points.get(*partition).is_none_or(|point| match lane.trouble {
                Some(_) => point.offset != lane.position,
                None => !(0..=READ_THROUGH).contains(&(point.offset - lane.position)),
            })
        });
        for partition in astray.map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
            self.stop(&partition, now);
            self.waiting.remove(&partition);
            let dropped = self.lanes.remove(&partition).unwrap_or_default().aside;
            self.aside_bytes -= dropped.iter().map(Record::size).sum::<usize>();
        }
        self.unassign()?;

        let (mut starts, mut checks) = (Offsets::default(), Vec::new());
        self.next_start = None;
        for (partition, point) in points.iter() {
            let lane = self.lanes.entry(partition.clone()).or_default();
            lane.wanted = point.offset;
            // A log that has diverged must not be read on, even when it has grown past the offset again.
            if lane.fetching
                || self.waiting.contains(partition)
                || matches!(lane.trouble, Some(Trouble::Lost { diverged: true }))
            {
                continue;
            }
            if lane.not_before > now {
                self.next_start = Some(self.next_start.map_or(lane.not_before, |at| at.min(lane.not_before)));
                continue;
            }
            (lane.fetching, lane.position) = (true, point.offset);
            starts.insert(partition.clone(), point.offset);
            checks.extend(point.leader_epoch.map(|epoch| (partition.clone(), point.offset, epoch)));
        }
        if !starts.is_empty() {
            self.client.assign(&starts)?;
        }
        // An assignment takes effect a moment after the call, and a seek fails until it has.
        let mut checked = Ok(());
        for _ in 0..if checks.is_empty() { 0 } else { 50 } {
            checked = self.client.seek_checked(&checks);
            if checked.is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        checked
    }

    /// Delivers about a batch. Returns whether there was anything to do.
    pub fn pump(&mut self, intake: &mut impl Intake, now: Moment) -> Result<bool, KafkaError> {
        if self.deliver_aside(intake, now) {
            return Ok(true);
        }
        let client = self.client.clone();
        let batch = client.fetch(BATCH);
        for run in batch.chunk_by(Message::continues_with) {
            // The rest of the batch may still hold records of a lane that has just stopped.
            let fetching = |partition: &Partition| self.lanes.get(partition).is_some_and(|lane| lane.fetching);
            let Some(partition) = run[0].partition().filter(fetching) else { continue };
            match run[0].kind() {
                Fetched::Record => self.on_records(&partition, run, intake, now),
                Fetched::End => self.on_end(&partition, run[0].offset(), intake),
                Fetched::Lost { diverged } => self.on_trouble(&partition, Trouble::Lost { diverged }, now),
                Fetched::Failed(cause) => self.on_trouble(&partition, Trouble::Failed(cause), now),
            }
        }
        self.unassign()?;
        Ok(!batch.is_empty())
    }

    /// What cannot be read now, if that has changed since the last call.
    pub fn take_troubles(&mut self) -> Option<(Vec<Lost>, Option<String>)> {
        let (mut lost, mut failure) = (Vec::new(), None);
        for (partition, lane) in self.lanes.iter().take(if self.troubled { usize::MAX } else { 0 }) {
            match &lane.trouble {
                Some(Trouble::Lost { diverged }) => {
                    lost.push(Lost { partition: partition.clone(), offset: lane.position, diverged: *diverged });
                }
                Some(Trouble::Failed(cause)) => failure = Some(format!("Kafka does not deliver {partition}: {cause}")),
                None => {}
            }
        }
        let still_troubled = !lost.is_empty() || failure.is_some();
        std::mem::replace(&mut self.troubled, still_troubled).then_some((lost, failure))
    }

    fn lane(&mut self, partition: &Partition) -> &mut Lane {
        self.lanes.get_mut(partition).expect("only known lanes fetch or wait")
    }

    fn deliver_aside(&mut self, intake: &mut impl Intake, now: Moment) -> bool {
        let (mut budget, mut emptied) = (BATCH, Vec::new());
        for partition in &self.waiting {
            let lane = self.lanes.get_mut(partition).expect("only known lanes wait");
            let (front, _) = lane.aside.as_slices();
            let taken = intake.records(partition, &front[..front.len().min(budget)]);
            for record in lane.aside.drain(..taken) {
                lane.position = record.offset + 1;
                self.aside_bytes -= record.size();
            }
            budget -= taken;
            if lane.aside.is_empty() && lane.end.is_none_or(|end| intake.end(partition, end)) {
                lane.position = lane.end.take().unwrap_or(0).max(lane.position);
                self.next_start = if lane.fetching { self.next_start } else { Some(now) };
                emptied.push(partition.clone());
            }
        }
        emptied.iter().for_each(|partition| _ = self.waiting.remove(partition));
        budget < BATCH || !emptied.is_empty()
    }

    fn on_records(&mut self, partition: &Partition, records: &[Message<'_>], intake: &mut impl Intake, now: Moment) {
        let taken = if self.waiting.contains(partition) { 0 } else { intake.records(partition, records) };
        let lane = self.lanes.get_mut(partition).expect("only known lanes fetch");
        (lane.trouble, lane.end) = (None, None);
        if let Some(last) = records[..taken].last() {
            lane.position = last.offset() + 1;
        }
        for record in &records[taken..] {
            // One record is always kept: it is what shows that the partition may go on.
            if self.aside_bytes >= self.most_aside_bytes && !lane.aside.is_empty() {
                return self.stop(partition, now);
            }
            if lane.aside.is_empty() {
                self.waiting.insert(partition.clone());
            }
            let copy = OwnedRecord::copy(record);
            self.aside_bytes += copy.size();
            lane.aside.push_back(copy);
        }
    }

    fn on_end(&mut self, partition: &Partition, offset: i64, intake: &mut impl Intake) {
        let taken = !self.waiting.contains(partition) && intake.end(partition, offset);
        let lane = self.lane(partition);
        lane.trouble = None;
        if taken {
            lane.position = lane.position.max(offset);
        } else {
            lane.end = Some(offset);
            self.waiting.insert(partition.clone());
        }
    }

    /// Nothing after an error is read: a batch that could not be decoded would look like a hole.
    fn on_trouble(&mut self, partition: &Partition, trouble: Trouble, now: Moment) {
        let is_waiting = self.waiting.contains(partition);
        let lane = self.lane(partition);
        // An error that lies ahead of what is set aside, or behind what the task needs, may not concern the task.
        // If it does, it comes again when the lane starts anew.
        let concerns_task = !is_waiting && lane.position >= lane.wanted;
        if concerns_task {
            lane.trouble = Some(trouble);
            self.troubled = true;
        }
        self.stop(partition, if concerns_task { now + RETRY_AFTER } else { now });
    }

    fn stop(&mut self, partition: &Partition, not_before: Moment) {
        let lane = self.lane(partition);
        lane.not_before = not_before;
        if std::mem::take(&mut lane.fetching) {
            self.to_unassign.push(partition.clone());
        }
        self.next_start = Some(self.next_start.map_or(not_before, |at| at.min(not_before)));
    }

    fn unassign(&mut self) -> Result<(), KafkaError> {
        let partitions = std::mem::take(&mut self.to_unassign);
        if partitions.is_empty() { Ok(()) } else { self.client.unassign(&partitions) }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        // Closing a client blocks while its brokers are away, and a task must go on answering.
        let client = self.client.clone();
        let _ = std::thread::Builder::new().name("close-kafka".into()).spawn(move || {
            while Arc::strong_count(&client) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }
}
