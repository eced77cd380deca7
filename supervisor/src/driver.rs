//! Runs the brain for one epoch. One task owns it; everything else talks to that task.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use millrace_common::http;
use millrace_common::protocol::{Fence, Heartbeat, HeartbeatReply, Plan, Refusal, WorkerId, routes};
use millrace_common::storage::Storage;
use millrace_common::time::now;
use serde::de::IgnoredAny;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tracing::{debug, info, warn};

use crate::brain::{Answer, Brain, Call, Command, Effect, Event, PipelineEvent, Ticket};
use crate::lake::Lake;
use crate::state::{Change, PipelineState, Write};
use crate::store::Store;
use crate::surveyor::Surveyor;
use crate::tables::Tables;
use crate::{Config, echo};

const TICK: Duration = Duration::from_millis(250);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// The API's handle on the active supervisor. Once it has stepped down, every call is refused.
pub struct Active {
    pub epoch: u64,
    pub store: Store,
    pub tables: Tables,
    pub lake: Lake,
    pub echo_troubles: echo::Troubles,
    pub url: String,
    pub storage: Storage,
    pub http: reqwest::Client,
    inbox: mpsc::Sender<Message>,
}

pub(crate) enum Message {
    Event(Event),
    With(Box<dyn FnOnce(&mut Driver) + Send>),
}

/// Returns whether it has finished watching.
type Watcher = Box<dyn FnMut(&Brain) -> bool + Send>;

pub struct Driver {
    active: Arc<Active>,
    brain: Brain,
    inbox: mpsc::Receiver<Message>,
    /// Effects under way. Dropping the driver cancels them.
    under_way: JoinSet<Option<Event>>,
    tickets: HashMap<Ticket, oneshot::Sender<Answer>>,
    last_ticket: Ticket,
    watchers: Vec<Watcher>,
    surveyors: HashMap<String, Surveyor>,
    live_workers: BTreeSet<WorkerId>,
}

pub(crate) fn stepped_down<E>(_: E) -> Refusal {
    Refusal::Unavailable("this supervisor has just stepped down; retry".into())
}

impl Active {
    pub fn new(
        config: &Config,
        epoch: u64,
        stored: Vec<PipelineState>,
        last_commits: &[(String, u64)],
    ) -> (Arc<Active>, Driver) {
        let (sender, inbox) = mpsc::channel(1024);
        let Config { store, storage, http, .. } = config;
        let active = Active {
            epoch,
            store: store.clone(),
            tables: Tables::new(store.clone(), epoch),
            lake: Lake::default(),
            echo_troubles: echo::Troubles::default(),
            url: config.url.clone(),
            storage: storage.clone(),
            http: http.clone(),
            inbox: sender,
        };
        let (mut brain, effects) = Brain::new(epoch, storage.url().to_owned(), stored, now());
        last_commits.iter().for_each(|(id, millis)| brain.recall_commit(id, Duration::from_millis(*millis)));
        let mut driver = Driver {
            active: Arc::new(active),
            brain,
            inbox,
            under_way: JoinSet::new(),
            tickets: HashMap::new(),
            last_ticket: 0,
            watchers: Vec::new(),
            surveyors: HashMap::new(),
            live_workers: BTreeSet::new(),
        };
        effects.into_iter().for_each(|effect| driver.perform(effect));
        (driver.active.clone(), driver)
    }

    async fn with<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Driver, oneshot::Sender<T>) + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Message::With(Box::new(|driver| act(driver, reply)))).await.map_err(stepped_down)?;
        answer.await.map_err(stepped_down)
    }

    pub async fn command(&self, pipeline: &str, command: Command) -> Answer {
        let pipeline = pipeline.to_owned();
        self.with(|driver, reply| {
            driver.last_ticket += 1;
            driver.tickets.insert(driver.last_ticket, reply);
            driver.step(Event::Pipeline(pipeline, PipelineEvent::Command(driver.last_ticket, command)));
        })
        .await?
    }

    pub async fn heartbeat(&self, heartbeat: Arc<Heartbeat>) -> Result<HeartbeatReply, Refusal> {
        self.with(move |driver, reply| {
            driver.step(Event::Heartbeat(heartbeat.clone()));
            drop(reply.send(driver.brain.answer_heartbeat(&heartbeat)));
        })
        .await
    }

    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Brain) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.with(|driver, reply| drop(reply.send(look(&driver.brain)))).await?
    }

    /// Looks after every step, until `look` finds something or the caller gives up.
    pub async fn wait_for<T: Send + 'static>(
        &self,
        look: impl Fn(&Brain) -> Result<Option<T>, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.with(|driver, reply| {
            let mut reply = Some(reply);
            driver.watchers.push(Box::new(move |brain| {
                if let Some(found) = look(brain).transpose()
                    && let Some(reply) = reply.take()
                {
                    drop(reply.send(found));
                }
                reply.as_ref().is_none_or(oneshot::Sender::is_closed)
            }));
        })
        .await?
    }

    pub async fn surveyor(&self, pipeline: &str) -> Result<Surveyor, Refusal> {
        let pipeline = pipeline.to_owned();
        self.with(move |driver, reply| {
            let surveyor = driver.surveyors.get(&pipeline).cloned().ok_or_else(|| stepped_down(()));
            drop(reply.send(driver.brain.pipeline(&pipeline).and(surveyor)));
        })
        .await?
    }
}

impl Driver {
    pub async fn run(mut self) -> Infallible {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    self.step(Event::Tick);
                    self.log_workers();
                }
                Some(outcome) = self.under_way.join_next() => {
                    outcome.expect("effects do not panic").into_iter().for_each(|event| self.step(event));
                }
                Some(message) = self.inbox.recv() => match message {
                    Message::Event(event) => self.step(event),
                    Message::With(act) => act(&mut self),
                },
            }
            self.watchers.retain_mut(|watcher| !watcher(&self.brain));
        }
    }

    fn log_workers(&mut self) {
        let live = || self.brain.workers().live().map(|(id, _)| id);
        if !live().eq(&self.live_workers) {
            let now: BTreeSet<WorkerId> = live().cloned().collect();
            now.difference(&self.live_workers).for_each(|worker| info!(worker, "a worker has joined"));
            self.live_workers.difference(&now).for_each(|worker| warn!(worker, "a worker has fallen silent"));
            self.live_workers = now;
        }
    }

    fn step(&mut self, event: Event) {
        let stored = match &event {
            Event::Pipeline(id, PipelineEvent::Written(Ok(())) | PipelineEvent::Loaded(Ok(_))) => Some(id.clone()),
            _ => None,
        };
        let effects = self.brain.step(event, now());
        if let Some(pipeline) = stored.and_then(|id| self.brain.even_terminated(&id).ok()) {
            self.active.lake.nudge(&pipeline.state().spec().schema.data_source);
        }
        effects.into_iter().for_each(|effect| self.perform(effect));
    }

    fn perform(&mut self, effect: Effect) {
        let active = self.active.clone();
        match effect {
            Effect::Answer(ticket, answer) => drop(self.tickets.remove(&ticket).map(|reply| reply.send(answer))),
            Effect::Write(write) => self.spawn(write.pipeline.clone(), async move {
                let result = active.store.write(active.epoch, &write).await.map_err(|error| error.to_string());
                match &result {
                    Ok(()) => log_change(&write),
                    Err(error) => warn!(pipeline = write.pipeline, "{error}"),
                }
                Some(PipelineEvent::Written(result))
            }),
            Effect::Load(pipeline) => self.spawn(pipeline.clone(), async move {
                let result = active.store.load(active.epoch, &pipeline).await;
                Some(PipelineEvent::Loaded(result.map(|state| state.map(Box::new)).map_err(|error| error.to_string())))
            }),
            Effect::Survey { pipeline, under: None } => drop(self.surveyors.remove(&pipeline)),
            Effect::Survey { pipeline, under: Some((spec_version, io)) } => {
                let surveyor = Surveyor::start(pipeline.clone(), spec_version, io, active.inbox.clone());
                self.surveyors.insert(pipeline, surveyor);
            }
            Effect::Call { pipeline, group, task, worker_url, call } => {
                self.spawn(pipeline, async move { call_task(&active.http, &worker_url, group, task, call).await });
            }
            Effect::News { pipeline, message } => info!(pipeline, "{message}"),
            Effect::Alarm { pipeline, message } => warn!(pipeline, "{message}"),
        }
    }

    fn spawn(&mut self, pipeline: String, effect: impl Future<Output = Option<PipelineEvent>> + Send + 'static) {
        self.under_way.spawn(async move { Some(Event::Pipeline(pipeline, effect.await?)) });
    }
}

async fn call_task(
    http: &reqwest::Client,
    worker: &str,
    group: u32,
    task: String,
    call: Call,
) -> Option<PipelineEvent> {
    let chat = |route: &str, fence: Fence| http.post(format!("{worker}{}/{task}/{route}", routes::CHAT)).query(&fence);
    let (request, plan) = match &call {
        Call::Pause(fence) => {
            let at = http::call(chat("pause", *fence).timeout(CALL_TIMEOUT)).await;
            let at = at.inspect_err(|refusal| debug!(task, "left out of a round: {refusal}")).ok();
            return Some(PipelineEvent::Paused { group, sequence: fence.sequence, task, at });
        }
        Call::Resume(fence) => (chat("resume", *fence), None),
        Call::SetEnd(plan) => (chat("offsets/end", last_sealed(plan)).json(plan), Some(plan)),
        Call::Assign(plan) => (http.put(format!("{worker}{}/{task}", routes::TASKS)).json(plan), Some(plan)),
    };
    let result = http::call::<IgnoredAny>(request.timeout(CALL_TIMEOUT)).await;
    result.inspect_err(|refusal| debug!(task, "a call failed: {refusal}")).ok()?;
    Some(PipelineEvent::Delivered { group, task, version: plan?.version })
}

fn last_sealed(plan: &Plan) -> Fence {
    let sealed = plan.sequences.iter().rfind(|sequence| sequence.end.is_some());
    Fence { epoch: plan.version.epoch, term: plan.term, sequence: sealed.map_or(0, |sequence| sequence.number) }
}

fn log_change(Write { pipeline, change, .. }: &Write) {
    match change {
        Change::Define { version, mode, .. } => info!(pipeline, version, ?mode, "stored a spec"),
        Change::SetMode(mode) => info!(pipeline, ?mode, "changed mode"),
        Change::Scale(task_count) => info!(pipeline, task_count, "scaled"),
        Change::Move { moves, .. } => {
            let Some(first) = moves.first() else { return };
            info!(pipeline, partitions = moves.len(), kind = ?first.kind, cause = first.cause, "set offsets");
        }
        Change::Staff { group, staff } => {
            info!(pipeline, group, staff.term, staff.leader, tasks = staff.tasks.len(), "staffed a group");
        }
        Change::Cut { group, seal: Some(seal), .. } => {
            debug!(pipeline, group, sequence = seal.number, reason = ?seal.reason, seal.pause_millis, "sealed");
        }
        Change::Cut { .. } => {}
        Change::Publish { group, request } => {
            let (sequence, counts) = (request.fence.sequence, request.counts);
            info!(pipeline, group, sequence, rows = counts.rows, rejected = counts.rejected, "published");
        }
    }
}
