//! Keeps one evaluation within its time and memory. It counts operations, so that it does not depend on load.

use crate::limits::{Limits, MAX_DEPTH, size};
use crate::value::Value;

/// Scanning or copying this many bytes counts as one operation.
const BYTES_PER_OPERATION: usize = 32;

/// Leaves room to wrap the deepest reply.
const MAX_BUILT_DEPTH: usize = 2 * MAX_DEPTH;

pub(crate) struct Budget<'a> {
    limits: &'a Limits,
    work: usize,
    memory: usize,
}

impl<'a> Budget<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, work: 0, memory: 0 }
    }

    pub(super) fn spend(&mut self, operations: usize) -> Result<(), String> {
        self.work = self.work.saturating_add(operations);
        if self.work > self.limits.expression_work {
            let limit = self.limits.expression_work;
            return Err(format!("it takes more than the expression-work limit of {limit} operations"));
        }
        Ok(())
    }

    pub(super) fn scan(&mut self, bytes: usize) -> Result<(), String> {
        self.spend(bytes / BYTES_PER_OPERATION)
    }

    /// Call this before allocating.
    pub fn reserve_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.memory = self.memory.saturating_add(bytes);
        if self.memory > self.limits.value_size { Err(self.too_large()) } else { self.scan(bytes) }
    }

    pub(super) fn reserve_values(&mut self, values: usize) -> Result<(), String> {
        self.reserve_bytes(values.saturating_mul(size_of::<Value>()))
    }

    /// A list can hold one value many times over at little cost, until it is written out.
    pub fn admit(&self, built: Value) -> Result<Value, String> {
        if built.weight() > self.limits.value_size {
            Err(self.too_large())
        } else if built.depth() > MAX_BUILT_DEPTH {
            Err(format!("it builds a value that nests more than {MAX_BUILT_DEPTH} deep"))
        } else {
            Ok(built)
        }
    }

    fn too_large(&self) -> String {
        format!("it builds more than the value-size limit of {}", size(self.limits.value_size))
    }
}
