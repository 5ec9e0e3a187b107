//! Bounds the time and memory of one evaluation. Time is counted in operations, so the result does not depend on load.

use crate::error::EvalError;
use crate::interrupt::checkpoint;
use crate::limits::{EvalLimits, MAX_DEPTH, format_size};
use crate::memory::{SMALL, reserve_memory};
use crate::value::Value;

/// Scanning or copying this many bytes counts as one operation.
const BYTES_PER_OPERATION: usize = 32;

/// Operations are passed on to [`checkpoint`] in batches of this many.
const OPERATIONS_PER_CHECKPOINT: usize = 256;

/// How deeply a value that an expression builds may nest. It leaves room to wrap the deepest reply.
const MAX_BUILT_DEPTH: usize = 2 * MAX_DEPTH;

/// The work and memory that one evaluation has used so far.
pub struct Budget {
    limits: EvalLimits,
    work: usize,
    /// The work at the last checkpoint, and the most that there may be before the next.
    announced: usize,
    next_check: usize,
    memory: usize,
}

impl Budget {
    /// A budget of which nothing is used.
    #[inline]
    pub fn new(limits: EvalLimits) -> Self {
        let next_check = limits.expression_work.min(OPERATIONS_PER_CHECKPOINT);
        Self { limits, work: 0, announced: 0, next_check, memory: 0 }
    }

    #[inline]
    pub(super) fn spend(&mut self, operations: usize) -> Result<(), EvalError> {
        self.work = self.work.saturating_add(operations);
        if self.work > self.next_check { self.check_work() } else { Ok(()) }
    }

    /// Charges for work that takes far less time than it counts for.
    pub(super) fn spend_without_checkpoint(&mut self, operations: usize) -> Result<(), EvalError> {
        self.announced = self.announced.saturating_add(operations);
        self.spend(operations)
    }

    #[inline(never)]
    fn check_work(&mut self) -> Result<(), EvalError> {
        if self.work > self.limits.expression_work {
            return Err(self.too_much_work());
        }
        checkpoint(self.work - std::mem::replace(&mut self.announced, self.work));
        self.next_check =
            self.limits.expression_work.min(self.work.saturating_add(OPERATIONS_PER_CHECKPOINT));
        Ok(())
    }

    /// Charges for reading or copying this many bytes.
    pub(super) fn scan(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.spend(bytes / BYTES_PER_OPERATION)
    }

    /// Charges for memory. Call it before allocating, so that too large a request is never made.
    pub fn reserve_bytes(&mut self, bytes: usize) -> Result<(), EvalError> {
        let before = self.memory;
        self.memory = before.saturating_add(bytes);
        if self.memory > self.limits.value_size {
            return Err(self.too_large());
        }
        self.scan(bytes)?;
        // What is built is first collected in a vector or a string that grows, and is then copied.
        reserve_memory((self.memory / SMALL - before / SMALL).saturating_mul(2 * SMALL));
        Ok(())
    }

    pub(super) fn reserve_values(&mut self, values: usize) -> Result<(), EvalError> {
        self.reserve_bytes(values.saturating_mul(size_of::<Value>()))
    }

    /// Checks the size and depth of a list or object that has been built. A list can hold one value many times over in
    /// little memory, and yet be huge when it is written out.
    pub(crate) fn check(&self, built: Value) -> Result<Value, EvalError> {
        if built.json_size() > self.limits.value_size {
            Err(self.too_large())
        } else if built.depth() > MAX_BUILT_DEPTH {
            Err(EvalError::new(format!("it builds a value that nests more than {MAX_BUILT_DEPTH} deep")))
        } else {
            Ok(built)
        }
    }

    #[cold]
    fn too_much_work(&self) -> EvalError {
        let limit = self.limits.expression_work;
        EvalError::new(format!("it takes more than the expression-work limit of {limit} operations"))
    }

    #[cold]
    fn too_large(&self) -> EvalError {
        EvalError::new(format!(
            "it builds more than the value-size limit of {}",
            format_size(self.limits.value_size)
        ))
    }
}
