//! Loads a server with wrk.

use std::path::Path;
use std::time::Duration;

use crate::programs::on;

pub const CONNECTIONS: usize = 64;

pub struct Load {
    /// Requests a second.
    pub rate: f64,
    /// The 99th percentile, in milliseconds.
    pub p99: f64,
}

/// Keeps its connections busy. `script` is wrk's own Lua, for a request that is no `GET`. Any failed request panics.
pub fn load(cores: &str, url: &str, script: Option<&Path>, time: Duration) -> Load {
    let mut wrk = on(cores, "wrk");
    wrk.args(["--threads", "1", "--connections", &CONNECTIONS.to_string(), "--timeout", "30", "--latency"]);
    wrk.args(["--duration", &time.as_secs().to_string()]);
    if let Some(script) = script {
        wrk.arg("--script").arg(script);
    }
    let said = String::from_utf8(wrk.arg(url).output().expect("wrk runs").stdout).expect("it prints text");
    assert!(!said.contains("Non-2xx") && !said.contains("Socket errors"), "{said}");
    let after = |label| {
        said.lines().find_map(|line| line.trim().strip_prefix(label)).expect("wrk is installed").trim()
    };
    let (number, unit) =
        after("99%").split_at(after("99%").find(char::is_alphabetic).expect("a time has a unit"));
    let in_millis = match unit {
        "us" => 1e-3,
        "ms" => 1.0,
        _ => 1e3,
    };
    let [rate, p99] =
        [after("Requests/sec:"), number].map(|text| text.parse::<f64>().expect("it is a number"));
    Load { rate, p99: p99 * in_millis }
}
