//! `consumerProperties`: from the Java client's names to librdkafka's.
//!
//! Only listed names pass. librdkafka has settings that load code, run a shell or read files, and its aliases
//! would defeat a list of forbidden ones. No message quotes a value, which may be a secret.

use serde_json::Value;

use super::object::{Object, Result, nearest, shown_key};
use crate::kafka::Properties;

const SERVERS: &str = "bootstrap.servers";
const MAX_VALUE_BYTES: usize = 10_000;

enum Rule {
    Text,
    OneOf(&'static [&'static str]),
    Number { least: i64, most: i64 },
}

const MILLIS: Rule = Rule::Number { least: 10, most: 300_000 };
const BUFFER: Rule = Rule::Number { least: 0, most: 100_000_000 };

/// Java's name, librdkafka's, and the values it takes. Numbers are moved into librdkafka's range.
const TRANSLATED: &[(&str, &str, Rule)] = &[
    (SERVERS, SERVERS, Rule::Text),
    ("client.id", "client.id", Rule::Text),
    ("client.rack", "client.rack", Rule::Text),
    ("group.id", "group.id", Rule::Text),
    ("security.protocol", "security.protocol", Rule::OneOf(&["plaintext"])),
    ("isolation.level", "isolation.level", Rule::OneOf(&["read_committed", "read_uncommitted"])),
    ("fetch.min.bytes", "fetch.min.bytes", Rule::Number { least: 1, most: 100_000_000 }),
    ("fetch.max.bytes", "fetch.max.bytes", Rule::Number { least: 1000, most: 100_000_000 }),
    ("max.partition.fetch.bytes", "max.partition.fetch.bytes", Rule::Number { least: 1, most: 100_000_000 }),
    ("fetch.max.wait.ms", "fetch.wait.max.ms", MILLIS),
    ("request.timeout.ms", "socket.timeout.ms", MILLIS),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms", MILLIS),
    ("send.buffer.bytes", "socket.send.buffer.bytes", BUFFER),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes", BUFFER),
];

/// Settings of the Java client's internals, of consumer groups, or that millrace must decide itself.
const DROPPED: &[&str] = &[
    "allow.auto.create.topics",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "check.crcs",
    "client.dns.lookup",
    "connections.max.idle.ms",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "max.poll.records",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.ms",
    "session.timeout.ms",
];

pub fn translate(given: &Object<'_>) -> Result<Properties> {
    let mut properties = Properties::new();
    for name in given.keys().filter(|name| !DROPPED.contains(name)) {
        let refuse = |problem: String| given.error(&shown_key(name), problem);
        let text = match given.get(name) {
            None => continue,
            Some(Value::String(text)) => text.trim().to_owned(),
            Some(Value::Array(servers)) if name == SERVERS && servers.iter().all(Value::is_string) => {
                servers.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
            }
            Some(other) => other.to_string(),
        };
        if matches!(name, "key.deserializer" | "value.deserializer") && text.ends_with(".ByteArrayDeserializer") {
            continue;
        }
        let Some((_, ours, rule)) = TRANSLATED.iter().find(|(java, ..)| *java == name) else {
            let close = nearest(name, TRANSLATED.iter().map(|(java, ..)| *java));
            let hint = close.map(|close| format!(", or did you mean {close}?")).unwrap_or_default();
            return Err(refuse(format!("is not a supported consumer property; remove it{hint}")));
        };
        properties.insert((*ours).to_owned(), rule.apply(text).map_err(refuse)?);
    }
    let servers = properties.get(SERVERS).ok_or_else(|| given.error(SERVERS, "is missing; set it to host:port"))?;
    if !servers.split(',').filter(|server| !server.trim().is_empty()).all(is_address) || !servers.contains(':') {
        return Err(given.error(SERVERS, "must be host:port, or several of them with commas between"));
    }
    Ok(properties)
}

impl Rule {
    fn apply(&self, text: String) -> std::result::Result<String, String> {
        match self {
            Rule::Text if text.is_empty() || text.len() > MAX_VALUE_BYTES || text.contains(char::is_control) => {
                Err(format!("must be one line of 1 to {MAX_VALUE_BYTES} bytes"))
            }
            Rule::Text => Ok(text),
            Rule::OneOf(names) => match names.iter().find(|name| name.eq_ignore_ascii_case(&text)) {
                Some(name) => Ok((*name).to_owned()),
                None => Err(format!("has a value that is not supported; use {}", names.join(" or "))),
            },
            Rule::Number { least, most } => match text.parse::<i64>() {
                Ok(number) if number >= -1 => Ok(number.clamp(*least, *most).to_string()),
                _ => Err("must be a whole number, 0 or more".into()),
            },
        }
    }
}

fn is_address(server: &str) -> bool {
    let server = server.trim();
    let server = server.strip_prefix("PLAINTEXT://").unwrap_or(server);
    let in_host = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
    server.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && host.chars().all(in_host) && port.parse::<u16>().is_ok_and(|port| port > 0)
    })
}
