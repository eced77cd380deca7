//! The way to the task that owns the brain.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use millrace_common::protocol::{Heartbeat, HeartbeatReply, Refusal};
use millrace_common::storage::Storage;
use millrace_common::time::now;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::{Driver, Message};
use crate::brain::{Answer, Brain, Command, Event, PipelineEvent};
use crate::lake::Lake;
use crate::state::PipelineState;
use crate::store::Store;
use crate::surveyor::Surveyor;
use crate::tables::Tables;
use crate::{Config, echo};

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
    pub(super) inbox: mpsc::Sender<Message>,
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
