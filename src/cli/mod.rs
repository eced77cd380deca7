//! Commands and flags. Every flag is also an environment variable.

mod security;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use millrace_common::decimal;
use millrace_common::time::Period;
pub use security::{Admission, Encryption, Token, Trust, read_token};
use tracing::level_filters::LevelFilter;

const SUPERVISOR_ADDRESS: &str = "127.0.0.1:8081";

/// Moves Kafka topics into Parquet and Iceberg tables exactly once.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// off, error, warn, info or debug [default: info for servers, else warn]
    #[arg(long, global = true, env = "MILLRACE_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<LevelFilter>,
    /// How log lines are written
    #[arg(
        long,
        global = true,
        env = "MILLRACE_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
    /// Environment variables that a spec may name, with commas between. A trailing * stands for any ending
    #[arg(long, global = true, env = "MILLRACE_ALLOW_ENV", value_delimiter = ',', value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// Folders whose certificates and descriptors a spec may name, with commas between
    #[arg(long, global = true, env = "MILLRACE_ALLOW_DIR", value_delimiter = ',', value_name = "DIR")]
    pub allow_dir: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a sample stream through an embedded broker, a supervisor and two workers, and check the result
    Demo(Demo),
    /// Run a supervisor and a worker in one process, for your own Kafka
    Standalone(Standalone),
    /// Run a supervisor, which takes specs and keeps the ledger
    Supervisor(Supervisor),
    /// Run a worker, which reads Kafka and writes Parquet
    Worker(Worker),
    /// Print the rows that a spec would give, or propose a spec for a topic
    Sample(Sample),
    /// Create or update a pipeline from a Druid Kafka supervisor spec
    Submit {
        /// A JSON file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        server: Server,
    },
    /// Show the state and the lag of one pipeline, or of all
    Status {
        id: Option<String>,
        /// Show it again every two seconds
        #[arg(long, short, env = "MILLRACE_WATCH", value_parser = FalseyValueParser::new())]
        watch: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Publish what a pipeline has read, and stop its tasks
    Suspend(Named),
    /// Have a suspended pipeline go on from its committed offsets
    Resume(Named),
    /// Publish what a pipeline has read, and remove it. Its table and its offsets stay
    Terminate(Named),
    /// Move a pipeline's offsets, after showing what that skips or repeats
    Reset(Reset),
    /// Wait until all that Kafka holds now is committed
    Flush {
        id: String,
        /// Give up after this long
        #[arg(long, env = "MILLRACE_TIMEOUT", default_value_t = 60, value_name = "SECONDS")]
        timeout: u32,
        #[command(flatten)]
        server: Server,
    },
    /// List a pipeline's rejects, or write their raw records out
    Rejects(Rejects),
    /// Prove that a pipeline's ledger and files account for every offset
    Verify(Verify),
    /// Tell what became of one offset
    Trace {
        id: String,
        topic: String,
        partition: u32,
        offset: u64,
        #[command(flatten)]
        server: Server,
    },
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Named {
    pub id: String,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Reset {
    pub id: String,
    /// Go to the first records stamped at or after this time [default: where a new pipeline would start]
    #[arg(long, env = "MILLRACE_TO_TIME", conflicts_with = "offsets", value_name = "TIME")]
    pub to_time: Option<String>,
    /// Go to these offsets, such as '{"0": 41, "3": 7}'
    #[arg(long, env = "MILLRACE_OFFSETS", value_name = "JSON")]
    pub offsets: Option<String>,
    /// Do not ask
    #[arg(long, short, env = "MILLRACE_YES", value_parser = FalseyValueParser::new())]
    pub yes: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Demo {
    /// The address of the API
    #[arg(long, env = "MILLRACE_LISTEN", default_value = SUPERVISOR_ADDRESS, value_name = "ADDR")]
    pub listen: String,
    /// Each run makes a folder in here [default: the temporary folder]
    #[arg(long, env = "MILLRACE_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Stop after this long [default: on Ctrl-C]
    #[arg(long, env = "MILLRACE_SECONDS", value_name = "N")]
    pub seconds: Option<u32>,
    #[command(flatten)]
    pub admission: Admission,
}

#[derive(Args)]
pub struct Standalone {
    /// The address of the API
    #[arg(long, env = "MILLRACE_LISTEN", default_value = SUPERVISOR_ADDRESS, value_name = "ADDR")]
    pub listen: String,
    /// The folder for local work, and by default for the ledger and the tables
    #[arg(long, env = "MILLRACE_DATA_DIR", default_value = "millrace-data", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// sqlite:///path/file.db or postgres://… [default: metadata.db in the data dir]
    #[arg(long, env = "MILLRACE_METADATA", hide_env_values = true, value_name = "URL")]
    pub metadata: Option<String>,
    /// file:///path, s3://…, gs://… or az://… [default: lake in the data dir]
    #[arg(long, env = "MILLRACE_STORAGE", value_name = "URL")]
    pub storage: Option<String>,
    #[command(flatten)]
    pub upkeep: Upkeep,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub network: Network,
}

#[derive(Args)]
pub struct Supervisor {
    /// sqlite:///path/file.db or postgres://…
    #[arg(long, env = "MILLRACE_METADATA", hide_env_values = true, value_name = "URL")]
    pub metadata: String,
    /// file:///path, s3://…, gs://… or az://…
    #[arg(long, env = "MILLRACE_STORAGE", value_name = "URL")]
    pub storage: String,
    /// The address of the API
    #[arg(long, env = "MILLRACE_LISTEN", default_value = SUPERVISOR_ADDRESS, value_name = "ADDR")]
    pub listen: String,
    #[command(flatten)]
    pub upkeep: Upkeep,
    #[command(flatten)]
    pub network: Network,
}

#[derive(Args)]
pub struct Worker {
    /// The supervisors, with commas between
    #[arg(long, env = "MILLRACE_SUPERVISOR", required = true, value_delimiter = ',')]
    #[arg(value_parser = http_url, value_name = "URL")]
    pub supervisor: Vec<String>,
    /// The folder for this worker's identity and local work
    #[arg(long, env = "MILLRACE_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// The address of the chat API
    #[arg(long, env = "MILLRACE_LISTEN", default_value = "127.0.0.1:8091", value_name = "ADDR")]
    pub listen: String,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub network: Network,
}

#[derive(Args, Default)]
pub struct Network {
    /// Where other processes reach this one [default: http:// or https:// and the listen address]
    #[arg(long, env = "MILLRACE_ADVERTISE", value_parser = http_url, value_name = "URL")]
    pub advertise: Option<String>,
    #[command(flatten)]
    pub admission: Admission,
    #[command(flatten)]
    pub encryption: Encryption,
}

#[derive(Args)]
pub struct Upkeep {
    /// How often to apply retention, fold the ledger, and delete the files that are not needed
    #[arg(long, env = "MILLRACE_SWEEP_PERIOD", default_value = "PT5M", value_parser = period, value_name = "PERIOD")]
    pub sweep_period: Duration,
}

#[derive(Args, Clone, Copy)]
pub struct Limits {
    /// The most tasks to run
    #[arg(long, env = "MILLRACE_CAPACITY", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096), value_name = "N")]
    pub capacity: u16,
    /// Memory for all tasks together
    #[arg(long, env = "MILLRACE_MEMORY_LIMIT", default_value = "512MiB")]
    #[arg(value_parser = size::<64>, value_name = "SIZE")]
    pub memory_limit: u64,
    /// Local disk for all tasks together
    #[arg(long, env = "MILLRACE_DISK_LIMIT", default_value = "10GiB", value_parser = size::<1>, value_name = "SIZE")]
    pub disk_limit: u64,
}

#[derive(Args)]
pub struct Server {
    /// A supervisor
    #[arg(long = "server", env = "MILLRACE_SERVER", default_value = "http://127.0.0.1:8081")]
    #[arg(value_parser = http_url, value_name = "URL")]
    pub url: String,
    /// Print JSON
    #[arg(long, env = "MILLRACE_JSON", value_parser = FalseyValueParser::new())]
    pub json: bool,
    #[command(flatten)]
    pub token: Token,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args)]
pub struct Verify {
    pub id: String,
    /// Also read what Kafka still holds, and compare offset by offset
    #[arg(long, env = "MILLRACE_AGAINST_KAFKA", value_parser = FalseyValueParser::new())]
    pub against_kafka: bool,
    /// A spec whose consumerProperties are used to read Kafka, for a pipeline that holds secrets
    #[arg(long, env = "MILLRACE_SPEC", value_name = "FILE")]
    pub spec: Option<PathBuf>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Sample {
    /// A spec, or - for standard input. Without one, a spec for --topic is proposed
    #[arg(required_unless_present = "topic", conflicts_with = "topic")]
    pub file: Option<PathBuf>,
    /// The topic to propose a spec for
    #[arg(long, env = "MILLRACE_TOPIC")]
    pub topic: Option<String>,
    /// Its brokers
    #[arg(long, env = "MILLRACE_BOOTSTRAP_SERVERS", default_value = "localhost:9092", value_name = "HOST:PORT")]
    pub bootstrap_servers: String,
    /// A further consumer property
    #[arg(long, env = "MILLRACE_PROPERTY", hide_env_values = true, value_parser = property, value_name = "NAME=VALUE")]
    pub property: Vec<(String, String)>,
    /// Its schema registry, for Avro or Protobuf
    #[arg(long, env = "MILLRACE_REGISTRY", hide_env_values = true, value_name = "URL")]
    pub registry: Option<String>,
    /// How many rows to read
    #[arg(long, env = "MILLRACE_ROWS", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=5000), value_name = "N")]
    pub rows: u16,
    /// Read the newest records rather than the oldest
    #[arg(long, env = "MILLRACE_LATEST", value_parser = FalseyValueParser::new())]
    pub latest: bool,
    /// Stop reading after this long
    #[arg(long, env = "MILLRACE_TIMEOUT", default_value_t = 10, value_name = "SECONDS")]
    pub timeout: u32,
    /// Print the reply of Druid's sampler
    #[arg(long, env = "MILLRACE_JSON", value_parser = FalseyValueParser::new())]
    pub json: bool,
}

#[derive(Args)]
pub struct Rejects {
    pub id: String,
    /// Print each record's value on a line, for a console producer
    #[arg(long, env = "MILLRACE_RAW", conflicts_with = "output", value_parser = FalseyValueParser::new())]
    pub raw: bool,
    /// Write each record's value and key to files in this folder, byte for byte
    #[arg(long, env = "MILLRACE_OUTPUT", value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Also write out records that are stored in part, whose rows would then be stored twice
    #[arg(long, env = "MILLRACE_INCLUDE_STORED", value_parser = FalseyValueParser::new())]
    pub include_stored: bool,
    /// The most rejects to take
    #[arg(long, env = "MILLRACE_LIMIT", value_name = "N")]
    pub limit: Option<u64>,
    /// Begin after the reject with this id
    #[arg(long, env = "MILLRACE_AFTER", value_name = "ID")]
    pub after: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.to_owned())).ok_or("use NAME=VALUE")
}

fn http_url(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let url = reqwest::Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") }).ok();
    let is_plain = |url: &reqwest::Url| url.username().is_empty() && url.query().is_none() && url.fragment().is_none();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    Ok(url.ok_or("use a URL such as http://127.0.0.1:8081")?.as_str().trim_end_matches('/').to_owned())
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let period =
        Period::parse(text).map(Period::duration).filter(|period| (1..=366 * 86_400).contains(&period.as_secs()));
    period.ok_or("use an ISO 8601 period from PT1S to P1Y, such as PT5M")
}

fn size<const LEAST_MIB: u64>(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (base, prefix) = unit.strip_suffix('i').map_or((1000_i128, unit), |prefix| (1024, prefix));
    let bytes = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).and_then(|power| {
        let thousandths = decimal::scaled(number.trim(), 3)?.value.checked_mul(base.pow(power as u32))?;
        u64::try_from(thousandths / 1000).ok()
    });
    let wrong = || format!("use a size such as 512MiB or 10GB, and at least {LEAST_MIB}MiB");
    bytes.filter(|bytes| *bytes >= LEAST_MIB << 20).ok_or_else(wrong)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_is_also_an_environment_variable() {
        let cli = Cli::command();
        for flag in cli.get_subcommands().chain([&cli]).flat_map(clap::Command::get_arguments) {
            let wanted = flag.get_long().map(|long| format!("MILLRACE_{}", long.replace('-', "_").to_uppercase()));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), wanted.as_deref());
        }
        cli.debug_assert();
    }

    #[test]
    fn sizes_are_read_in_the_usual_spellings() {
        for (text, bytes) in
            [("512MiB", 512 << 20), ("1.5 gi", 3 << 29), ("2GB", 2_000_000_000), ("70000000", 70_000_000)]
        {
            assert_eq!(size::<64>(text), Ok(bytes), "{text}");
        }
        for text in ["", "512", "lots", "-1GiB", "1PiB", "1e99GiB", "99999999999999TiB"] {
            assert!(size::<64>(text).is_err(), "{text}");
        }
    }
}
