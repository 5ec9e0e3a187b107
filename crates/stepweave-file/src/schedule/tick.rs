//! What a run knows about the tick that started it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The values of `run.scheduled_at` and `run.last_success_at`. A run has it among its caller's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tick {
    /// When the tick was due, however late its run starts.
    pub scheduled_at: SystemTime,
    /// The `scheduled_at` of the latest run that had succeeded when this one was started.
    pub last_success_at: Option<SystemTime>,
}

/// The stored form, with times in milliseconds since 1970.
#[derive(Serialize, Deserialize)]
struct SavedTick {
    scheduled_at: u64,
    last_success_at: Option<u64>,
}

impl Tick {
    /// The key of the tick's run, which reads as `run.scheduled_at` does. This is a stored format.
    pub fn key(self) -> String {
        humantime::format_rfc3339_millis(self.scheduled_at).to_string()
    }

    pub(crate) fn to_json(self) -> String {
        let millis =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let saved = SavedTick {
            scheduled_at: millis(self.scheduled_at),
            last_success_at: self.last_success_at.map(millis),
        };
        serde_json::to_string(&saved).expect("numbers can be written")
    }

    /// Returns `None` for any text that [`to_json`](Self::to_json) did not write.
    pub(crate) fn from_json(text: &str) -> Option<Self> {
        if !text.starts_with(r#"{"scheduled_at":"#) {
            return None;
        }
        let saved: SavedTick = serde_json::from_str(text).ok()?;
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        Some(Self {
            scheduled_at: time(saved.scheduled_at),
            last_success_at: saved.last_success_at.map(time),
        })
    }
}
