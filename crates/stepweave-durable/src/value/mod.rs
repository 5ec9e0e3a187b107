//! Turns a Rust value into the text that a store keeps, and back, without ever altering it silently.
//!
//! The text is JSON. serde alone could lose data in both directions, so [`save`] checks that the text reads back the
//! same, and [`load`] checks that the type still reads all of it.

mod compare;
mod error;
mod marks;
mod unmark;
mod unread;

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::compare::find_difference;
pub(crate) use self::error::ValueError;
use self::marks::{MARK, to_marked_json};
use self::unmark::from_marked_json;
use self::unread::find_unread;
use crate::size::check_size;

/// Comes before JSON that has [marks]. No JSON begins with it, so a user's data is never taken for a mark.
const MARKED_PREFIX: &str = "marked:";

/// Fails unless the text reads back as a value that writes the same again. The check is made now, because finding out
/// after a crash would be too late.
pub(crate) fn save<T: Serialize + DeserializeOwned>(value: &T) -> Result<String, ValueError> {
    let marked = to_marked_json(value).map_err(ValueError::Unwritable)?;
    check_size(&marked)?;
    let check_round_trip = |text: String| {
        let (_, rewritten) = read_and_rewrite::<T>(&text)?;
        match find_difference(&marked, &rewritten) {
            None => Ok(text),
            Some(path) => Err(ValueError::Altered { type_name: type_name::<T>(), path }),
        }
    };
    if !marked.contains(MARK) {
        return check_round_trip(marked.clone());
    }
    // A type may tell a null from an absent field by itself, and it then expects plain JSON. So that is tried first.
    let plain = serde_json::to_string(value).map_err(ValueError::Unwritable)?;
    if plain.contains(MARK) {
        return check_round_trip(plain).map_err(|error| ValueError::ContainsMark(Box::new(error)));
    }
    check_round_trip(plain).or_else(|_| check_round_trip(format!("{MARKED_PREFIX}{marked}")))
}

/// Fails if `T` would alter the data or ignore any of it, as it would after a field was renamed.
pub(crate) fn load<T: Serialize + DeserializeOwned>(text: &str) -> Result<T, ValueError> {
    let (value, rewritten) = read_and_rewrite::<T>(text)?;
    let (prefix, json) = match text.strip_prefix(MARKED_PREFIX) {
        Some(json) => (MARKED_PREFIX, json),
        None => ("", text),
    };
    if find_difference(json, &rewritten).is_none() {
        return Ok(value);
    }
    // Another version of the type may have written the text, so a difference alone is not an error.
    let reread = |json: &str| {
        let value = read::<T>(&format!("{prefix}{json}")).ok()?;
        to_marked_json(&value).ok()
    };
    let type_name = type_name::<T>();
    match find_unread(json, &rewritten, &reread) {
        // A type that alters what it reads does so every time, so saving the value again exposes it.
        None => save(&value).map(|_| value),
        Some(path) if path.is_empty() => Err(ValueError::UnknownValue { type_name }),
        Some(path) => Err(ValueError::UnreadData { type_name, path }),
    }
}

/// Reads text from outside as serde does, and gives what [`save`] makes of the value, which is sure to load.
pub(crate) fn normalize<T: Serialize + DeserializeOwned>(text: &str) -> Result<String, ValueError> {
    save(&read::<T>(text).map_err(|error| ValueError::Unreadable { type_name: type_name::<T>(), error })?)
}

/// Reads as much of the data as `T` has fields for, with none of the checks of [`load`].
pub(crate) fn read<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    match text.strip_prefix(MARKED_PREFIX) {
        Some(json) => from_marked_json(json),
        None => serde_json::from_str(text),
    }
}

/// Returns the value, and the marked JSON that it writes.
fn read_and_rewrite<T: Serialize + DeserializeOwned>(text: &str) -> Result<(T, String), ValueError> {
    let unreadable = |error| ValueError::Unreadable { type_name: type_name::<T>(), error };
    let value: T = read(text).map_err(unreadable)?;
    let rewritten = to_marked_json(&value).map_err(unreadable)?;
    Ok((value, rewritten))
}
