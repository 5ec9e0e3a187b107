//! Parses the values of options. An error says how to write the value.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use stepweave_server::unstable::command::{InvalidTime, parse_time};

/// Longer times are cut to this, since clocks cannot count much further.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

#[derive(Debug, thiserror::Error)]
pub enum InvalidValue {
    #[error("write a host and a port, such as 127.0.0.1:9464")]
    Address,
    #[error("write a size such as 500KB or 64MiB")]
    Size,
    #[error("write a time such as 500ms, 30s or 7d")]
    Time,
    #[error(
        "write a run's id, which is 32 hexadecimal digits, or its first digits. `runs list --search TEXT` finds a run by its key or its request id"
    )]
    RunId,
}

pub fn address(text: &str) -> Result<String, InvalidValue> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err(InvalidValue::Address),
    }
}

pub fn bytes(text: &str) -> Result<usize, InvalidValue> {
    let size = text.parse::<ByteSize>().map_err(|_| InvalidValue::Size)?;
    Ok(usize::try_from(size.as_u64()).unwrap_or(usize::MAX))
}

pub fn time(text: &str) -> Result<Duration, InvalidValue> {
    let time = humantime::parse_duration(text).map_err(|_| InvalidValue::Time)?;
    Ok(time.min(CENTURY))
}

/// Only checks the text. The server works the time out, so that an age counts back from the server's clock.
pub fn point_in_time(text: &str) -> Result<String, InvalidTime> {
    parse_time(text, SystemTime::now()).map(|_| text.into())
}

/// Also accepts `/runs/ID`, as a `Location` header has it.
pub fn id_digits(text: &str) -> Result<String, InvalidValue> {
    let digits = text.trim().trim_start_matches("/runs/");
    let is_valid = (1..=32).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| digits.into()).ok_or(InvalidValue::RunId)
}
