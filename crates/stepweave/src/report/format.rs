//! How times are written in a saved report.

use std::time::{Duration, SystemTime};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds, to the microsecond.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Millis(f64);

impl Millis {
    fn of(duration: Duration) -> Self {
        Self(duration.as_micros() as f64 / 1000.0)
    }

    fn duration<E: Error>(self) -> Result<Duration, E> {
        if self.0 < 0.0 {
            return Err(E::custom("a duration cannot be negative"));
        }
        Ok(Duration::from_micros((self.0 * 1000.0).round() as u64))
    }
}

pub(super) mod millis {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        Millis::of(*duration).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Millis::deserialize(deserializer)?.duration()
    }
}

pub(super) mod optional_millis {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(Millis::of).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Option::deserialize(deserializer)?.map(Millis::duration).transpose()
    }
}

pub(super) mod timestamp {
    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_micros(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

pub(super) mod optional_timestamp {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Timestamp(#[serde(with = "timestamp")] SystemTime);

    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(Timestamp).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|Timestamp(time)| time))
    }
}
