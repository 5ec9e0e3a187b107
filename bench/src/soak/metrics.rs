//! What the server's metrics must show: that each feature is really used, and that no slot leaks.

/// Each of these counters must rise in every period after the first.
const COUNTERS: [&str; 7] = [
    r#"stepweave_cache_total{flow="page",step="offer",result="hit"}"#,
    r#"stepweave_cache_total{flow="page",step="offer",result="miss"}"#,
    r#"stepweave_cache_total{flow="page",step="offer",result="shared"}"#,
    r#"stepweave_cache_total{flow="page",step="offer",result="stale"}"#,
    r#"stepweave_steps_total{flow="approval",step="pause",outcome="succeeded"}"#,
    r#"stepweave_schedule_ticks_total{flow="sync",outcome="started"}"#,
    r#"stepweave_runs_total{flow="sync",status="succeeded"}"#,
];
const PARKED: &str = r#"stepweave_stored_runs{flow="approval",status="waiting"}"#;
const MISCOUNTED: &str = r#"stepweave_steps_total{flow="sync",step="miscounted",outcome="failed"}"#;

/// The text of `/metrics` at one time.
#[derive(Default)]
pub struct Metrics(pub String);

impl Metrics {
    pub fn assert_progress_since(&self, earlier: &Self) {
        for counter in COUNTERS {
            assert!(self.value(counter) > earlier.value(counter), "{counter} does not rise");
        }
        assert!(self.value(PARKED) > 0, "no run is parked");
        assert_eq!(self.value(MISCOUNTED), 0, "a loop ran the wrong number of rounds");
    }

    pub fn assert_no_slot_is_held(&self) {
        let gauges = self.0.lines().filter(|line| line.starts_with("stepweave_pool_active"));
        assert_eq!(Vec::from_iter(gauges), [r#"stepweave_pool_active{pool="shop"} 0"#], "a slot is held");
    }

    pub fn print_counters(&self) {
        for counter in COUNTERS {
            println!("{:9} {counter}", self.value(counter));
        }
    }

    /// A series that does not exist yet counts as 0.
    fn value(&self, series: &str) -> u64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(series));
        value.map_or(0, |value| value.trim().parse().expect("it is a whole number"))
    }
}
