//! Event time (microseconds since 1970, UTC) and the clock that the pure cores are fed.

mod calendar;
mod granularity;
mod joda;
mod period;
mod timestamp;
mod zone;

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use calendar::{Civil, DAY, HOUR, MINUTE, SECOND, STORABLE, compact_iso, exact_iso, iso, month_of};
pub use granularity::{Granularity, Interval};
pub use joda::Pattern;
pub use period::Period;
pub use timestamp::{TimestampFormat, iso_in};
pub use zone::Zone;

/// A reading of [`now`]: the time since 1970.
pub type Moment = Duration;

/// The wall clock as it stood at the first call, moved on by the monotonic clock. It never goes back.
pub fn now() -> Moment {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// The time `age` ago, in milliseconds since 1970.
pub fn millis_ago(age: Duration) -> i64 {
    now_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}

pub fn now_millis() -> i64 {
    now().as_millis() as i64
}

pub fn iso_moment(moment: Moment) -> String {
    iso(moment.as_micros() as i64)
}

/// Waits that double up to a cap, for retries without end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(2);

    pub fn next_wait(&mut self) -> Duration {
        let wait = Self::FIRST.saturating_mul(1 << self.failures).min(Self::LONGEST);
        self.failures = (self.failures + 1).min(16);
        wait
    }
}
