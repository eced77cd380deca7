//! The parts of librdkafka that the safe `rdkafka` crate lacks: fetching in batches, errors that name their
//! partition, topic ids and leader epochs. Every unsafe block of millrace is in this module.

mod producer;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

pub use producer::{Delivery, Letter, Producer};
use rdkafka::bindings::rd_kafka_resp_err_t::{self as Code, *};
use rdkafka::bindings::*;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Header, KafkaError, Properties, Record};
use crate::offsets::{Offsets, Partition};

type Result<T> = std::result::Result<T, KafkaError>;

/// What librdkafka's threads tell us through callbacks.
#[derive(Default)]
struct Inbox {
    reader: OnceLock<Thread>,
    last_error: Mutex<Option<String>>,
    fetched_bytes: AtomicU64,
}

/// A consumer that joins no group. Any thread may ask it questions, but only one may assign and fetch.
/// Dropping it can block while brokers are away.
pub struct Client {
    handle: NonNull<rd_kafka_t>,
    queue: NonNull<rd_kafka_queue_t>,
    inbox: Arc<Inbox>,
    read_committed: bool,
    /// The brokers that have not failed to describe topics since they were listed.
    pub(super) brokers: Mutex<Vec<i32>>,
}

// SAFETY: librdkafka's handles and queues are thread-safe, and `fetch` admits one thread only.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

pub(super) struct TopicInfo {
    pub name: Arc<str>,
    pub id: Option<String>,
    pub partitions: i32,
}

impl Client {
    pub fn new(properties: &Properties) -> Result<Client> {
        let mut config = ClientConfig::new();
        // `assign` needs a group id, though it joins no group.
        config.set("client.id", "millrace").set("group.id", "millrace");
        config.extend(properties.clone());
        // A producer's setting, but librdkafka refuses a fetch size below it.
        config.extend(properties.get("fetch.max.bytes").map(|bytes| ("message.max.bytes".to_owned(), bytes.clone())));
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true").set("check.crcs", "true");
        config.set("enable.metrics.push", "false").set("reconnect.backoff.max.ms", "1000");
        let (inbox, read_committed) =
            (Arc::<Inbox>::default(), config.get("isolation.level") != Some("read_uncommitted"));
        // SAFETY: `inbox` outlives the handle (see `drop`).
        unsafe {
            let handle = new_handle(rd_kafka_type_t::RD_KAFKA_CONSUMER, &config, &inbox, RD_KAFKA_EVENT_NONE)?;
            let queue = NonNull::new(rd_kafka_queue_get_consumer(handle.as_ptr())).expect("a group id is set");
            rd_kafka_queue_cb_event_enable(queue.as_ptr(), Some(on_data), Arc::as_ptr(&inbox).cast_mut().cast());
            Ok(Client { handle, queue, inbox, read_committed, brokers: Mutex::default() })
        }
    }

    /// Takes the latest trouble with the brokers. librdkafka keeps retrying by itself.
    pub fn take_error(&self) -> Option<String> {
        // SAFETY: the handle is live. This runs `on_error` for whatever is queued.
        unsafe { rd_kafka_poll(self.handle.as_ptr(), 0) };
        self.inbox.last_error.lock().ok()?.take()
    }

    /// Starts fetching partitions that are not assigned.
    pub fn assign(&self, offsets: &Offsets) -> Result<()> {
        let list = partition_list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))?;
        // SAFETY: the handle and the list are live.
        unsafe { outcome(rd_kafka_incremental_assign(self.handle.as_ptr(), list.ptr())) }
    }

    /// Stops fetching. No record that was fetched for these partitions is delivered afterwards.
    pub fn unassign(&self, partitions: &[Partition]) -> Result<()> {
        let list = partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        // SAFETY: the handle and the list are live.
        unsafe { outcome(rd_kafka_incremental_unassign(self.handle.as_ptr(), list.ptr())) }
    }

    /// Has the brokers confirm that each assigned log still continues at the offset, whose preceding record
    /// had the given leader epoch. A log that does not is reported by `fetch`.
    pub fn seek_checked(&self, positions: &[(Partition, i64, i32)]) -> Result<()> {
        let list = partition_list(positions.iter().map(|(partition, at, _)| (partition, Offset::Offset(*at))))?;
        // SAFETY: the handle is live, and the list has one element for each position, in order.
        unsafe {
            for (index, (_, _, epoch)) in positions.iter().enumerate() {
                rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), *epoch);
            }
            outcome(rd_kafka_seek_partitions(self.handle.as_ptr(), list.ptr(), 1000))?;
        }
        list.elements().iter().try_for_each(|element| element.error()).map_err(|error| KafkaError(error.to_string()))
    }

    /// Takes what has been fetched, without waiting. The calling thread is unparked when more arrives.
    pub fn fetch(&self, at_most: usize) -> Batch<'_> {
        let reader = self.inbox.reader.get_or_init(std::thread::current);
        assert_eq!(reader.id(), std::thread::current().id(), "concurrent batch calls are undefined behaviour");
        let mut messages = Vec::<Message<'_>>::with_capacity(at_most);
        // SAFETY: a `Message` is a non-null pointer, and librdkafka writes as many as it returns, within capacity.
        unsafe {
            let count = rd_kafka_consume_batch_queue(self.queue.as_ptr(), 0, messages.as_mut_ptr().cast(), at_most);
            messages.set_len(count.try_into().unwrap_or(0));
        }
        messages
    }

    /// The size of all replies to fetches, as they came over the network.
    pub fn fetched_bytes(&self) -> u64 {
        self.inbox.fetched_bytes.load(Ordering::Relaxed)
    }

    /// Known without waiting once anything has been fetched.
    pub fn cluster_id(&self, timeout: Duration) -> Option<String> {
        // SAFETY: the handle is live, and the string is ours to free.
        unsafe {
            let id = NonNull::new(rd_kafka_clusterid(self.handle.as_ptr(), millis(timeout)))?;
            let copy = text(id.as_ptr());
            rd_kafka_mem_free(self.handle.as_ptr(), id.as_ptr().cast());
            Some(copy)
        }
    }

    /// The ids of the brokers and, if asked for, the names of all topics.
    pub(super) fn metadata(&self, all_topics: bool, timeout: Duration) -> Result<(Vec<i32>, Vec<String>)> {
        let mut metadata = ptr::null();
        // SAFETY: the handle is live, and on success `metadata` is valid until we destroy it.
        unsafe {
            match rd_kafka_metadata(
                self.handle.as_ptr(),
                all_topics.into(),
                ptr::null_mut(),
                &mut metadata,
                millis(timeout),
            ) {
                RD_KAFKA_RESP_ERR_NO_ERROR => {}
                code => return Err(KafkaError(text(rd_kafka_err2str(code)))),
            }
            let brokers = slice((*metadata).brokers, (*metadata).broker_cnt as usize).iter().map(|broker| broker.id);
            let topics =
                slice((*metadata).topics, (*metadata).topic_cnt as usize).iter().map(|topic| text(topic.topic));
            let found = (brokers.collect(), topics.collect());
            rd_kafka_metadata_destroy(metadata);
            Ok(found)
        }
    }

    /// Asks a broker about topics. Those that do not exist are left out, and one may be refused alone.
    pub(super) fn describe(&self, broker: i32, names: &[String], timeout: Duration) -> Result<Vec<Result<TopicInfo>>> {
        let names: Vec<CString> = names.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
        let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names outlive the call, which copies them. All that is read belongs to the live event.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
                let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                rd_kafka_DescribeTopics(self.handle.as_ptr(), topics, options, queue);
                rd_kafka_TopicCollection_destroy(topics);
            })?;
            let (mut count, mut found) = (0, Vec::new());
            let topics =
                rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event.0), &mut count);
            for &topic in slice(topics, count) {
                let (name, error) =
                    (text(rd_kafka_TopicDescription_name(topic)), rd_kafka_TopicDescription_error(topic));
                match rd_kafka_error_code(error) {
                    RD_KAFKA_RESP_ERR_NO_ERROR => {}
                    RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                    code => {
                        found.push(Err(KafkaError(format!("topic {name}: {}", text(rd_kafka_err2str(code))))));
                        continue;
                    }
                }
                let (id, mut partitions) = (rd_kafka_TopicDescription_topic_id(topic), 0);
                let known = rd_kafka_Uuid_most_significant_bits(id) | rd_kafka_Uuid_least_significant_bits(id) != 0;
                // In the URL-safe alphabet, as Kafka's own tools print it.
                let id = known.then(|| text(rd_kafka_Uuid_base64str(id)).replace('+', "-").replace('/', "_"));
                rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                found.push(Ok(TopicInfo { name: name.into(), id, partitions: partitions as i32 }));
            }
            Ok(found)
        }
    }

    /// Each topic's name, then a setting's name and value. A topic whose settings we may not read has none.
    pub(super) fn settings(&self, broker: i32, names: &[String], timeout: Duration) -> Result<Vec<[String; 3]>> {
        let names: Vec<CString> = names.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
        // SAFETY: the call copies the resources, which we then destroy. All that is read belongs to the live event.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
                let resource = |name: &CString| {
                    rd_kafka_ConfigResource_new(rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, name.as_ptr())
                };
                let mut resources: Vec<_> = names.iter().map(resource).filter(|resource| !resource.is_null()).collect();
                rd_kafka_DescribeConfigs(self.handle.as_ptr(), resources.as_mut_ptr(), resources.len(), options, queue);
                rd_kafka_ConfigResource_destroy_array(resources.as_mut_ptr(), resources.len());
            })?;
            let (mut count, mut found) = (0, Vec::new());
            let resources =
                rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event.0), &mut count);
            for &resource in slice(resources, count) {
                let entries = rd_kafka_ConfigResource_configs(resource, &mut count);
                let texts = |&entry| {
                    [
                        rd_kafka_ConfigResource_name(resource),
                        rd_kafka_ConfigEntry_name(entry),
                        rd_kafka_ConfigEntry_value(entry),
                    ]
                };
                found.extend(slice(entries, count).iter().map(|entry| texts(entry).map(|string| text(string))));
            }
            Ok(found)
        }
    }

    /// The first offset, the readable end, or the first offset at or after a time in milliseconds (-1 if none).
    /// Partitions whose leader does not answer are left out.
    pub(super) fn list_offsets(&self, partitions: &[Partition], at: Offset, timeout: Duration) -> Result<Offsets> {
        let list = partition_list(partitions.iter().map(|partition| (partition, at)))?;
        // SAFETY: the list outlives the call, which copies it. All that is read belongs to the live event.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                if self.read_committed {
                    let level = rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED;
                    rd_kafka_error_destroy(rd_kafka_AdminOptions_set_isolation_level(options, level));
                }
                rd_kafka_ListOffsets(self.handle.as_ptr(), list.ptr(), options, queue);
            })?;
            let mut count = 0;
            let infos = rd_kafka_ListOffsets_result_infos(rd_kafka_event_ListOffsets_result(event.0), &mut count);
            let answers =
                slice(infos, count).iter().map(|&info| &*rd_kafka_ListOffsetsResultInfo_topic_partition(info));
            let good = answers.filter(|answer| answer.err == RD_KAFKA_RESP_ERR_NO_ERROR && answer.offset >= -1);
            Ok(good.map(|answer| (Partition::new(text(answer.topic), answer.partition), answer.offset)).collect())
        }
    }

    /// Commits for a consumer group that has no members. It blocks for some seconds at most.
    pub fn set_group_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let list = partition_list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))?;
        let group = CString::new(group).map_err(|error| KafkaError(error.to_string()))?;
        // SAFETY: the calls copy the list and the request, which we then destroy. All that is read belongs to the live event.
        unsafe {
            let event = self.admin(Duration::from_secs(3), |options, queue| {
                let mut request = rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
                rd_kafka_AlterConsumerGroupOffsets(self.handle.as_ptr(), &mut request, 1, options, queue);
                rd_kafka_AlterConsumerGroupOffsets_destroy(request);
            })?;
            let (result, mut count) = (rd_kafka_event_AlterConsumerGroupOffsets_result(event.0), 0);
            let groups = rd_kafka_AlterConsumerGroupOffsets_result_groups(result, &mut count);
            let lists =
                slice(groups, count).iter().filter_map(|&group| rd_kafka_group_result_partitions(group).as_ref());
            let mut codes = lists.flat_map(|list| slice(list.elems, list.cnt as usize)).map(|partition| partition.err);
            let failed = codes.find(|code| *code != RD_KAFKA_RESP_ERR_NO_ERROR);
            failed.map_or(Ok(()), |code| Err(KafkaError(text(rd_kafka_err2str(code)))))
        }
    }

    /// Makes one request of the admin API and waits for its result.
    fn admin(
        &self,
        timeout: Duration,
        request: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Result<Event> {
        // SAFETY: the handle is live. The options and the queue are created, used and destroyed here.
        unsafe {
            let options = rd_kafka_AdminOptions_new(self.handle.as_ptr(), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            rd_kafka_AdminOptions_set_request_timeout(options, millis(timeout), ptr::null_mut(), 0);
            let queue = rd_kafka_queue_new(self.handle.as_ptr());
            request(options, queue);
            let event = rd_kafka_queue_poll(queue, millis(timeout * 2 + Duration::from_secs(1)));
            rd_kafka_AdminOptions_destroy(options);
            rd_kafka_queue_destroy(queue);
            let event = Event(NonNull::new(event).ok_or_else(|| KafkaError("no answer in time".into()))?.as_ptr());
            match rd_kafka_event_error(event.0) {
                RD_KAFKA_RESP_ERR_NO_ERROR => Ok(event),
                _ => Err(KafkaError(text(rd_kafka_event_error_string(event.0)))),
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: messages borrow the client, so none is left. No callback runs once `destroy` has returned.
        unsafe {
            rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            rd_kafka_queue_destroy(self.queue.as_ptr());
            rd_kafka_destroy(self.handle.as_ptr());
        }
    }
}

/// `inbox` must outlive the handle.
unsafe fn new_handle(
    kind: rd_kafka_type_t,
    config: &ClientConfig,
    inbox: &Arc<Inbox>,
    events: c_int,
) -> Result<NonNull<rd_kafka_t>> {
    let native = config.create_native_config().map_err(|error| match error {
        // The error's own text would show the value, which may be a secret.
        rdkafka::error::KafkaError::ClientConfig(_, cause, ..) => KafkaError(cause),
        other => KafkaError(other.to_string()),
    })?;
    let (opaque, mut error) = (Arc::as_ptr(inbox).cast_mut().cast(), [0 as c_char; 512]);
    // SAFETY: the caller keeps `inbox` alive, and `rd_kafka_new` owns the configuration on success.
    unsafe {
        rd_kafka_conf_set_opaque(native.ptr(), opaque);
        rd_kafka_conf_set_events(native.ptr(), events);
        rd_kafka_conf_set_log_cb(native.ptr(), Some(on_log));
        if events & RD_KAFKA_EVENT_ERROR == 0 {
            rd_kafka_conf_set_error_cb(native.ptr(), Some(on_error));
        }
        rd_kafka_conf_interceptor_add_on_new(native.ptr(), c"millrace".as_ptr(), Some(on_new), opaque);
        let handle = rd_kafka_new(kind, native.ptr(), error.as_mut_ptr(), error.len());
        let handle = NonNull::new(handle).ok_or_else(|| KafkaError(text(error.as_ptr())))?;
        let _owned_by_handle = ManuallyDrop::new(native);
        Ok(handle)
    }
}

struct Event(*mut rd_kafka_event_t);

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we own the event.
        unsafe { rd_kafka_event_destroy(self.0) }
    }
}

pub type Batch<'a> = Vec<Message<'a>>;

/// A record or a notice, still in librdkafka's buffer.
#[repr(transparent)]
pub struct Message<'a>(NonNull<rd_kafka_message_t>, PhantomData<&'a Client>);

#[derive(Debug, PartialEq, Eq)]
pub enum Fetched {
    Record,
    /// The message's offset is the readable end.
    End,
    /// The log does not have the offset, or (`diverged`) was cut short before it.
    Lost {
        diverged: bool,
    },
    /// What follows in the partition cannot be trusted until it is assigned again.
    Failed(String),
}

impl Message<'_> {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: we own the message.
        unsafe { self.0.as_ref() }
    }

    pub fn kind(&self) -> Fetched {
        // The value of a notice is its text.
        let cause = || String::from_utf8_lossy(self.value().unwrap_or_default()).into_owned();
        match self.raw().err {
            RD_KAFKA_RESP_ERR_NO_ERROR => Fetched::Record,
            RD_KAFKA_RESP_ERR__PARTITION_EOF => Fetched::End,
            RD_KAFKA_RESP_ERR__LOG_TRUNCATION => Fetched::Lost { diverged: true },
            RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET => Fetched::Lost { diverged: cause().contains("truncation") },
            _ => Fetched::Failed(cause()),
        }
    }

    /// `None` for a notice about the whole client.
    pub fn partition(&self) -> Option<Partition> {
        let topic = NonNull::new(self.raw().rkt)?;
        // SAFETY: the message holds a reference to its topic.
        Some(Partition::new(unsafe { text(rd_kafka_topic_name(topic.as_ptr())) }, self.raw().partition))
    }

    /// Whether both are records of one partition.
    pub fn continues_with(&self, next: &Message<'_>) -> bool {
        let (this, next) = (self.raw(), next.raw());
        let fine: Code = RD_KAFKA_RESP_ERR_NO_ERROR;
        this.err == fine && next.err == fine && this.rkt == next.rkt && this.partition == next.partition
    }
}

impl Record for Message<'_> {
    fn offset(&self) -> i64 {
        self.raw().offset
    }

    fn key(&self) -> Option<&[u8]> {
        // SAFETY: the bytes live as long as the message.
        unsafe { bytes(self.raw().key, self.raw().key_len) }
    }

    fn value(&self) -> Option<&[u8]> {
        // SAFETY: the bytes live as long as the message.
        unsafe { bytes(self.raw().payload, self.raw().len) }
    }

    fn timestamp_millis(&self) -> Option<i64> {
        // SAFETY: we own the message.
        Some(unsafe { rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }).filter(|millis| *millis != -1)
    }

    fn headers(&self) -> Vec<Header<'_>> {
        let (mut all, mut found) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the headers belong to the message, and each name ends in a NUL.
        unsafe {
            if self.kind() == Fetched::Record
                && rd_kafka_message_headers(self.0.as_ptr(), &mut all) == RD_KAFKA_RESP_ERR_NO_ERROR
            {
                while rd_kafka_header_get_all(all, found.len(), &mut name, &mut value, &mut length)
                    == RD_KAFKA_RESP_ERR_NO_ERROR
                {
                    found.push((CStr::from_ptr(name).to_bytes(), bytes(value, length)));
                }
            }
        }
        found
    }

    fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: we own the message, and it is a record.
        let epoch = (self.kind() == Fetched::Record).then(|| unsafe { rd_kafka_message_leader_epoch(self.0.as_ptr()) });
        epoch.filter(|epoch| *epoch >= 0)
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the message.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

fn partition_list<'a>(entries: impl Iterator<Item = (&'a Partition, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        let added = list.add_partition(&partition.topic, partition.number).set_offset(offset);
        added.map_err(|error| KafkaError(format!("{partition}: {error}")))?;
    }
    Ok(list)
}

fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().try_into().unwrap_or(c_int::MAX)
}

/// Takes over an error that may be null.
unsafe fn outcome(error: *mut rd_kafka_error_t) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller hands over a live error.
    unsafe {
        let message = text(rd_kafka_error_string(error));
        rd_kafka_error_destroy(error);
        Err(KafkaError(message))
    }
}

unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller passes null or a live C string.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller passes null or `length` bytes that live for `'a`.
    (!start.is_null()).then(|| unsafe { slice(start.cast(), length) })
}

unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller passes null or `length` elements that live for `'a`.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

unsafe extern "C" fn on_log(_: *const rd_kafka_t, _: c_int, _: *const c_char, line: *const c_char) {
    // SAFETY: librdkafka passes a live C string.
    tracing::debug!(target: "librdkafka", "{}", unsafe { text(line) });
}

unsafe extern "C" fn on_error(_: *mut rd_kafka_t, code: c_int, reason: *const c_char, inbox: *mut c_void) {
    // SAFETY: `inbox` is the client's, which outlives its handle, and `reason` is a live C string.
    let (inbox, reason) = unsafe { (&*inbox.cast::<Inbox>(), text(reason)) };
    // "All brokers are down" follows the error that says why, and must not replace it.
    if let Ok(mut last) = inbox.last_error.lock()
        && (last.is_none() || code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN as c_int)
    {
        *last = Some(reason);
    }
}

unsafe extern "C" fn on_data(_: *mut rd_kafka_t, inbox: *mut c_void) {
    // SAFETY: `inbox` is the client's, which outlives its handle.
    if let Some(reader) = unsafe { &*inbox.cast::<Inbox>() }.reader.get() {
        reader.unpark();
    }
}

unsafe extern "C" fn on_new(
    handle: *mut rd_kafka_t,
    _: *const rd_kafka_conf_t,
    inbox: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    // SAFETY: the handle is being made, which is when interceptors may be added.
    unsafe { rd_kafka_interceptor_add_on_response_received(handle, c"millrace".as_ptr(), Some(on_reply), inbox) }
}

unsafe extern "C" fn on_reply(
    _: *mut rd_kafka_t,
    _: c_int,
    _: *const c_char,
    _: i32,
    api: i16,
    _: i16,
    _: i32,
    size: usize,
    _: i64,
    _: Code,
    inbox: *mut c_void,
) -> Code {
    if api == rdkafka::types::RDKafkaApiKey::Fetch as i16 {
        // SAFETY: `inbox` is the client's, which outlives its handle.
        unsafe { &*inbox.cast::<Inbox>() }.fetched_bytes.fetch_add(size as u64, Ordering::Relaxed);
    }
    RD_KAFKA_RESP_ERR_NO_ERROR
}
