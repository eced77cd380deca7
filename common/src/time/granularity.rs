//! Cutting time into chunks.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::calendar::{self, DAY, HOUR, MINUTE, SECOND, STORABLE};

/// `[start, end)` in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: i64,
    pub end: i64,
}

impl Interval {
    pub fn contains(self, micros: i64) -> bool {
        self.start <= micros && micros < self.end
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", calendar::iso(self.start), calendar::iso(self.end))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Granularity {
    Fixed { micros: i64, origin: i64 },
    Months(i64),
    All,
}

impl Granularity {
    pub const NONE: Granularity = Granularity::every(1);
    pub const DAY: Granularity = Granularity::every(DAY);
    /// Weeks begin on Monday, and 1970 began on a Thursday.
    pub const WEEK_ORIGIN: i64 = -3 * DAY;
    pub const NAMED: [(&str, Granularity); 16] = [
        ("none", Granularity::NONE),
        ("second", Granularity::every(SECOND)),
        ("minute", Granularity::every(MINUTE)),
        ("five_minute", Granularity::every(5 * MINUTE)),
        ("ten_minute", Granularity::every(10 * MINUTE)),
        ("fifteen_minute", Granularity::every(15 * MINUTE)),
        ("thirty_minute", Granularity::every(30 * MINUTE)),
        ("hour", Granularity::every(HOUR)),
        ("six_hour", Granularity::every(6 * HOUR)),
        ("eight_hour", Granularity::every(8 * HOUR)),
        ("day", Granularity::DAY),
        ("week", Granularity::Fixed { micros: 7 * DAY, origin: Granularity::WEEK_ORIGIN }),
        ("month", Granularity::Months(1)),
        ("quarter", Granularity::Months(3)),
        ("year", Granularity::Months(12)),
        ("all", Granularity::All),
    ];

    const fn every(micros: i64) -> Granularity {
        Granularity::Fixed { micros, origin: 0 }
    }

    /// The chunk that holds a storable time, cut to the storable range.
    pub fn chunk(self, time: i64) -> Interval {
        let (start, end) = match self {
            Granularity::Fixed { micros, origin } => {
                let start = time - (time - origin).rem_euclid(micros);
                (start, start + micros)
            }
            Granularity::Months(count) => {
                let month = calendar::month_of(time.div_euclid(DAY));
                let first = month - (month - 1970 * 12).rem_euclid(count);
                (calendar::nth_month_start(first) * DAY, calendar::nth_month_start(first + count) * DAY)
            }
            Granularity::All => (STORABLE.start, STORABLE.end),
        };
        Interval { start: start.max(STORABLE.start), end: end.min(STORABLE.end) }
    }

    /// The length of a typical chunk, for comparing granularities.
    pub fn typical_micros(self) -> i64 {
        match self {
            Granularity::Fixed { micros, .. } => micros,
            Granularity::Months(count) => count.saturating_mul(30 * DAY),
            Granularity::All => i64::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::TimestampFormat;

    fn chunk(name: &str, time: &str) -> String {
        let (_, granularity) = Granularity::NAMED.into_iter().find(|(known, _)| *known == name).unwrap();
        granularity.chunk(TimestampFormat::Iso.text(time).unwrap()).to_string().replace(":00.000Z", "")
    }

    #[test]
    fn chunks_follow_the_calendar() {
        assert_eq!(chunk("six_hour", "2024-03-05T10:07:00Z"), "2024-03-05T06:00/2024-03-05T12:00");
        assert_eq!(chunk("week", "2024-03-03T10:00:00Z"), "2024-02-26T00:00/2024-03-04T00:00");
        assert_eq!(chunk("month", "2024-02-29T23:59:59Z"), "2024-02-01T00:00/2024-03-01T00:00");
        assert_eq!(chunk("quarter", "1969-12-31T23:59:59Z"), "1969-10-01T00:00/1970-01-01T00:00");
        assert_eq!(chunk("day", "1969-12-31T23:59:59Z"), "1969-12-31T00:00/1970-01-01T00:00");
        assert_eq!(chunk("year", "9999-12-31T23:59:59Z"), "9999-01-01T00:00/10000-01-01T00:00");
    }
}
