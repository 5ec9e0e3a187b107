//! Values as Temporal's payloads.

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_common::protos::temporal::api::common::v1::{Payload, Payloads};

use super::{LARGEST_VALUE, PayloadError, TooLarge};

/// Checks a text against [`LARGEST_VALUE`], with the quoting that a payload adds.
pub fn check_size(text: &str) -> Result<(), TooLarge> {
    if text.len() <= LARGEST_VALUE && size_of(&text) <= LARGEST_VALUE { Ok(()) } else { Err(TooLarge) }
}

/// How many bytes a value takes in a payload.
pub fn size_of(value: &impl Serialize) -> usize {
    payload(value).data.len()
}

pub fn payload(value: &impl Serialize) -> Payload {
    Payload {
        metadata: HashMap::from([("encoding".into(), b"json/plain".into())]),
        data: serde_json::to_vec(value).expect("these formats are plain data"),
        ..Payload::default()
    }
}

/// A payload that is not JSON, and so needs no quoting.
pub fn binary_payload(data: Vec<u8>) -> Payload {
    Payload {
        metadata: HashMap::from([("encoding".into(), b"binary/plain".into())]),
        data,
        ..Payload::default()
    }
}

pub fn payloads(value: &impl Serialize) -> Option<Payloads> {
    Some(Payloads { payloads: vec![payload(value)] })
}

pub fn read<T: DeserializeOwned>(payload: Option<&Payload>) -> Result<T, PayloadError> {
    // The SDK writes `None` as a payload with no data.
    let data = payload.map(|payload| &*payload.data).filter(|data| !data.is_empty());
    serde_json::from_slice(data.unwrap_or(b"null")).map_err(PayloadError)
}

pub fn read_first<T: DeserializeOwned>(payloads: Option<&Payloads>) -> Result<T, PayloadError> {
    read(payloads.and_then(|all| all.payloads.first()))
}
