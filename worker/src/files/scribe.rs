//! The thread that encodes and writes a task's runs, so that the task reads on and answers calls meanwhile.

use std::sync::mpsc;
use std::thread::JoinHandle;

use millrace_common::protocol::Sequence;
use millrace_rows::Buffer;
use tracing::warn;

use super::Runs;
use crate::task::{Mark, Setback};

/// The task bounds how many bytes of these are waiting.
pub enum Job {
    Persist { sequence: Sequence, index: usize, mark: Box<Mark>, buffer: Option<Box<Buffer>>, most_rows: usize },
    Truncate { sequence: u64, keep: usize },
}

pub struct Scribe {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl Scribe {
    /// Does jobs in order, and tells `persisted` the outcome of each persist.
    pub fn start(runs: Runs, persisted: impl Fn(Result<u64, Setback>) + Send + 'static) -> std::io::Result<Scribe> {
        let (jobs, queue) = mpsc::channel();
        let work = move || {
            for job in queue {
                match job {
                    Job::Persist { sequence, index, mark, buffer, most_rows } => {
                        let contents = buffer.into_iter().flat_map(|buffer| buffer.finish());
                        persisted(runs.write(sequence, index, *mark, contents, most_rows).map_err(super::setback));
                    }
                    Job::Truncate { sequence, keep } => {
                        if let Err(error) = runs.truncate(sequence, keep) {
                            warn!(sequence, "cannot delete local work: {error}");
                        }
                    }
                }
            }
        };
        Ok(Scribe { jobs, thread: std::thread::Builder::new().name("scribe".into()).spawn(work)? })
    }

    pub fn send(&self, job: Job) {
        // A scribe that has died is noticed through `is_alive`.
        let _ = self.jobs.send(job);
    }

    pub fn is_alive(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Waits until every job is done.
    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}
