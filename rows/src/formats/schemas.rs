//! The schemas that records name by id. They are fetched in the background, so a task goes on answering meanwhile.
//!
//! Only "this id does not exist" is held against a record. Any other failure is waited out.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use millrace_common::kafka::Record;
use millrace_common::time::Backoff;
use tokio::runtime::Handle;

use super::Stop;
use super::registry::{Fetched, Miss, Registry};

const MAX_SCHEMAS: usize = 10_000;
/// An id may come to exist.
const MISS_KEPT: Duration = Duration::from_secs(30);
const WORTH_TELLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl SchemaId {
    /// The id that a frame begins with, and what follows it.
    #[inline]
    pub fn split(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
            (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(*id), rest)),
            _ => None,
        }
    }

    /// The frame is in the header if there is one, and otherwise starts the payload.
    pub fn of<'a>(header: Option<&'a [u8]>, payload: &'a [u8]) -> Result<(SchemaId, &'a [u8]), String> {
        SchemaId::split(header.unwrap_or(payload)).ok_or_else(|| {
            let start = header.unwrap_or(payload).iter().take(8).map(|byte| format!("{byte:02x}")).collect::<String>();
            format!(
                "the record begins with 0x{start}, which is no schema registry's frame; see the producer's serializer"
            )
        })
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SchemaId::Number(number) => number.fmt(f),
            SchemaId::Guid(bytes) => f.write_str(&uuid(bytes)),
        }
    }
}

pub fn uuid(bytes: &[u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(*bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    /// The header in which newer serializers put the frame.
    pub fn header(self, record: &impl Record) -> Option<&[u8]> {
        let wanted: &[u8] = if self == Side::Key { b"__key_schema_id" } else { b"__value_schema_id" };
        record.headers().into_iter().rfind(|(name, _)| *name == wanted)?.1
    }
}

type Answer = mpsc::Receiver<Result<Fetched, Miss>>;
/// Makes a schema usable, or says why it is not.
type Compile<T> = Box<dyn Fn(&Fetched) -> Result<T, String>>;

pub struct Schemas<T> {
    registry: Arc<Registry>,
    compile: Compile<T>,
    known: HashMap<SchemaId, T, foldhash::fast::RandomState>,
    unusable: HashMap<SchemaId, (String, Instant)>,
    asked: Option<(SchemaId, Instant, Answer)>,
    /// The last failure, and when to try again.
    outage: Option<(String, Instant)>,
    backoff: Backoff,
}

impl<T> Schemas<T> {
    pub fn new(registry: Registry, compile: impl Fn(&Fetched) -> Result<T, String> + 'static) -> Schemas<T> {
        let (known, unusable, asked, outage, backoff) = Default::default();
        Schemas { registry: Arc::new(registry), compile: Box::new(compile), known, unusable, asked, outage, backoff }
    }

    #[inline]
    pub fn get(&mut self, id: SchemaId, runtime: &Handle) -> Result<&mut T, Stop> {
        if !self.known.contains_key(&id) {
            self.look_for(id, runtime)?;
        }
        Ok(self.known.get_mut(&id).expect("it was just found"))
    }

    #[cold]
    fn look_for(&mut self, id: SchemaId, runtime: &Handle) -> Result<(), Stop> {
        let now = Instant::now();
        self.take_answer(now);
        if self.known.contains_key(&id) {
            return Ok(());
        }
        if let Some((cause, _)) = self.unusable.get(&id).filter(|(_, until)| now < *until) {
            return Err(Stop::Bad(cause.clone()));
        }
        if self.asked.is_none() && self.outage.as_ref().is_none_or(|(_, retry_at)| *retry_at <= now) {
            let ((answer, receiver), registry, waiter) =
                (mpsc::channel(), self.registry.clone(), std::thread::current());
            runtime.spawn(async move {
                // Nobody listens if the task has ended.
                let _ = answer.send(registry.fetch(id).await);
                waiter.unpark();
            });
            self.asked = Some((id, now, receiver));
        }
        let is_slow = self.asked.as_ref().is_some_and(|(_, since, _)| now > *since + WORTH_TELLING);
        let cause =
            self.outage.as_ref().map(|(cause, _)| cause.as_str()).or(is_slow.then_some("it has not answered yet"));
        Err(Stop::Wait(cause.map(|cause| format!("waiting for {}: {cause}", self.registry))))
    }

    fn take_answer(&mut self, now: Instant) {
        let Some((id, answer)) =
            self.asked.as_ref().and_then(|(id, _, receiver)| Some((*id, receiver.try_recv().ok()?)))
        else {
            return;
        };
        self.asked = None;
        let usable = match answer {
            Ok(fetched) => (self.compile)(&fetched),
            Err(Miss::Unknown(cause)) => Err(cause),
            Err(Miss::Outage(cause) | Miss::NoRoute(cause)) => {
                return self.outage = Some((cause, now + self.backoff.next_wait()));
            }
        };
        match usable {
            // A descriptor is the spec's choice, so no record is to blame for it.
            Err(cause) if self.registry.is_descriptor() => {
                return self.outage = Some((cause, now + self.backoff.next_wait()));
            }
            Err(cause) => {
                self.unusable.insert(id, (format!("the record's schema {id} {cause}"), now + MISS_KEPT));
            }
            Ok(schema) => drop(self.known.insert(id, schema)),
        }
        if self.known.len().max(self.unusable.len()) > MAX_SCHEMAS {
            self.known.retain(|other, _| *other == id);
            self.unusable.retain(|other, _| *other == id);
        }
        (self.outage, self.backoff) = Default::default();
    }
}
