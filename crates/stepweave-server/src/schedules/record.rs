//! A value that a store keeps as JSON under a name, and that several servers may change at once.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave_durable::unstable::host::{read_record, swap_record};
use stepweave_durable::{Store, StoreError};

pub struct Versioned<T> {
    name: String,
    version: u64,
    pub value: T,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> Versioned<T> {
    /// A value that was never written is the default. So is one that is damaged, or no tick would ever run again.
    pub async fn read(store: &Store, name: String) -> Result<Self, StoreError> {
        let Some(record) = read_record(store, &name).await? else {
            return Ok(Self { name, version: 0, value: T::default() });
        };
        let value = serde_json::from_str(&record.text).unwrap_or_else(|error| {
            let message = "what the store kept of a schedule cannot be read, so it starts from now";
            tracing::error!(target: "stepweave::schedule", record = name, error = error.to_string(), "{message}");
            T::default()
        });
        Ok(Self { name, version: record.version, value })
    }

    /// Stores a new value. Returns false if another server has changed the value since it was read.
    pub async fn replace(&mut self, store: &Store, value: T) -> Result<bool, StoreError> {
        if value != self.value {
            let text = serde_json::to_string(&value).expect("a record is plain data");
            if !swap_record(store, &self.name, self.version, text).await? {
                return Ok(false);
            }
            self.version += 1;
            self.value = value;
        }
        Ok(true)
    }
}
