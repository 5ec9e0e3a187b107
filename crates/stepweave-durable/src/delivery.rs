//! Checks a signal, finds its run, and hands it to the backend.

use serde_json::value::RawValue;
use stepweave::RunId;

use crate::backend::Backend;
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::key::fingerprint::{Numbers, fingerprint};
use crate::program::{Definition, Programs, RUST_KIND, SignalValue};
use crate::recipient::{Address, Recipient, key_names};
use crate::signal::{MAX_SIGNAL_BYTES, MAX_SIGNAL_NAME, NewSignal};

/// How much of a flow's name or a key an error quotes, since a sender may give any text.
const MAX_QUOTED_CHARS: usize = 255;

/// Returns the id of the run that has the signal.
pub(crate) async fn deliver(
    backend: &dyn Backend,
    programs: &Programs,
    to: Recipient,
    name: &str,
    value: SignalValue<'_>,
) -> Result<RunId, StoreError> {
    let (id, signal) = prepare_signal(backend, programs, to, name, value).await?;
    backend.signal(id, signal).await?;
    Ok(id)
}

/// Does all that comes before a signal is handed to the backend.
pub(crate) async fn prepare_signal(
    backend: &dyn Backend,
    programs: &Programs,
    to: Recipient,
    name: &str,
    value: SignalValue<'_>,
) -> Result<(RunId, NewSignal), StoreError> {
    let value = SignalValue { json: check(name, value.json)?, ..value };
    let id = find_run(backend, to).await?;
    let text = match backend.definition(id).await? {
        Some(definition) => save(programs, &definition, name, value)?,
        None => String::new(),
    };
    let digest = fingerprint(value.json, Numbers::ByValue);
    Ok((id, NewSignal { name: name.into(), text, digest }))
}

/// Makes the checks that hold for every flow, and returns the JSON without the space around it.
fn check<'a>(name: &str, json: &'a str) -> Result<&'a str, StoreError> {
    if !(1..=MAX_SIGNAL_NAME).contains(&name.len()) {
        return Err(StoreError::invalid(format!("a signal's name must have 1 to {MAX_SIGNAL_NAME} bytes")));
    }
    let name = name.escape_debug();
    if json.len() > MAX_SIGNAL_BYTES {
        let message = format!(
            "the value of the signal `{name}` is larger than the limit of {} KiB",
            MAX_SIGNAL_BYTES >> 10
        );
        return Err(StoreError::new(StoreErrorKind::TooLarge, message));
    }
    match serde_json::from_str::<&RawValue>(json) {
        Ok(value) => Ok(value.get()),
        Err(error) => {
            Err(StoreError::invalid(format!("the value of the signal `{name}` is not JSON: {error}")))
        }
    }
}

async fn find_run(backend: &dyn Backend, to: Recipient) -> Result<RunId, StoreError> {
    let (flow, key, callers) = match to.0 {
        Address::Id(id) => return Ok(id),
        Address::Key { flow, key, callers } => (flow, key, callers),
    };
    for name in key_names(&key, &callers) {
        if let Some(id) = backend.find_by_key(flow.clone(), name).await? {
            return Ok(id);
        }
    }
    let [flow, key] = [flow, key].map(|text| String::from_iter(text.escape_debug().take(MAX_QUOTED_CHARS)));
    let whose = if callers.is_empty() { "" } else { " and that caller" };
    Err(StoreError::new(
        StoreErrorKind::NotFound,
        format!("flow `{flow}` has no run with the key `{key}`{whose}"),
    ))
}

/// Asks the run's program for the text to store.
fn save(
    programs: &Programs,
    definition: &Definition,
    name: &str,
    value: SignalValue<'_>,
) -> Result<String, StoreError> {
    match programs.find(definition) {
        Ok(program) => program.save_signal(name, value).map_err(|reason| {
            let (flow, name) = (&definition.flow, name.escape_debug());
            StoreError::invalid(format!("the signal `{name}` for flow `{flow}` is refused: {reason}"))
        }),
        // Another process may have the Rust flow, and it checks the value as it reads it.
        Err(_) if definition.kind == RUST_KIND => Ok(value.rust_text().into()),
        Err(error) => Err(errors::unavailable("the run's flow cannot be loaded here", error)),
    }
}
