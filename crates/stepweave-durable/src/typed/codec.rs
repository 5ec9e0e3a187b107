//! Saves and loads the values of a Rust flow's steps, which the engine hands over with their types erased.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::unstable::journal::Codec;

use crate::value::{self, ValueError};

type BoxError = Box<dyn Error + Send + Sync>;

/// The types whose values can be journalled.
#[derive(Clone)]
pub(crate) struct ValueTypes(HashMap<TypeId, Conversions>);

#[derive(Clone, Copy)]
struct Conversions {
    save: fn(&dyn Any) -> Result<String, BoxError>,
    load: fn(&str) -> Result<Box<dyn Any>, BoxError>,
    normalize: fn(&str) -> Result<String, ValueError>,
}

impl Default for ValueTypes {
    fn default() -> Self {
        macro_rules! with {
            ($($kind:ty),*) => {{
                let mut types = Self(HashMap::new());
                $(types.add::<$kind>();)*
                types
            }};
        }
        with! {
            (), bool, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, String, serde_json::Value
        }
    }
}

impl ValueTypes {
    /// Adds `T`, and the two types that a fan-out and an optional step make of it.
    pub fn add<T: Serialize + DeserializeOwned + 'static>(&mut self) {
        self.add_exactly::<T>();
        self.add_exactly::<Vec<T>>();
        self.add_exactly::<Option<T>>();
    }

    pub(super) fn add_exactly<T: Serialize + DeserializeOwned + 'static>(&mut self) {
        let conversions = Conversions {
            save: |any| Ok(value::save::<T>(any.downcast_ref().ok_or("it has another type than its step")?)?),
            load: |text| Ok(Box::new(value::load::<T>(text)?)),
            normalize: value::normalize::<T>,
        };
        self.0.insert(TypeId::of::<T>(), conversions);
    }

    pub(super) fn contains(&self, id: TypeId) -> bool {
        self.0.contains_key(&id)
    }

    /// The text to store for a value of this type that came from outside, such as a signal's.
    pub(super) fn normalize(&self, id: TypeId, text: &str) -> Result<String, BoxError> {
        Ok((self.conversions(id)?.normalize)(text)?)
    }

    fn conversions(&self, id: TypeId) -> Result<&Conversions, BoxError> {
        self.0.get(&id).ok_or_else(|| "its type is not registered".into())
    }
}

impl Codec for ValueTypes {
    fn save(&self, value: &dyn Any) -> Result<String, BoxError> {
        (self.conversions(value.type_id())?.save)(value)
    }

    fn load(&self, id: TypeId, text: &str) -> Result<Box<dyn Any>, BoxError> {
        (self.conversions(id)?.load)(text)
    }
}
