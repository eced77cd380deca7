//! The brain's calls to tasks, as HTTP requests to their workers.

use std::time::Duration;

use millrace_common::http;
use millrace_common::protocol::{Fence, Plan, routes};
use serde::de::IgnoredAny;
use tracing::debug;

use crate::brain::{Call, PipelineEvent};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn call_task(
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
