//! Bounds on the time and memory that a file, a reply or an expression may use.

use stepweave::MemoryBudget;
use stepweave_expr::EvalLimits;

const MIB: usize = 1 << 20;

/// How deeply flow files may run one another.
pub(crate) const MAX_FILE_NESTING: usize = 32;

/// The limits that can be adjusted. Anything that exceeds one is refused, with a message that names the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) file_size: usize,
    pub(crate) steps: usize,
    pub(crate) reply_size: usize,
    pub(crate) cache_size: Option<usize>,
    pub(crate) items: usize,
    pub(crate) expression_work: usize,
    pub(crate) value_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let EvalLimits { expression_work, value_size } = EvalLimits::default();
        Self {
            file_size: 4 * MIB,
            steps: 10_000,
            reply_size: 64 * MIB,
            cache_size: None,
            items: 1_000_000,
            expression_work,
            value_size,
        }
    }
}

impl Limits {
    /// The size of one flow file in bytes, also once its aliases are expanded. The default is 4 MiB.
    pub fn file_size(self, file_size: usize) -> Self {
        Self { file_size, ..self }
    }

    /// The steps in one file. The default is 10,000.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// The size of one reply in bytes, after decompression. The default is 64 MiB.
    pub fn reply_size(self, reply_size: usize) -> Self {
        Self { reply_size, ..self }
    }

    /// The bytes of the replies that steps with a `cache` keep, in all of a loader's files. They are beside the
    /// [budget for memory](crate::Loader::memory). The default is 64 MiB, or an eighth of that budget if that is less.
    pub fn cache_size(self, cache_size: usize) -> Self {
        Self { cache_size: Some(cache_size), ..self }
    }

    /// The items of one `for_each`. The default is 1,000,000.
    pub fn items(self, items: usize) -> Self {
        Self { items, ..self }
    }

    /// The operations that one expression may take. The default is 20 million.
    pub fn expression_work(self, expression_work: usize) -> Self {
        Self { expression_work, ..self }
    }

    /// The bytes that one expression may build, and that one `repeat` may collect. The default is 256 MiB.
    pub fn value_size(self, value_size: usize) -> Self {
        Self { value_size, ..self }
    }

    pub(crate) fn cache_size_beside(&self, memory: &MemoryBudget) -> usize {
        self.cache_size.unwrap_or((64 * MIB).min(memory.limit() / 8))
    }

    pub(crate) fn for_evaluation(&self) -> EvalLimits {
        EvalLimits { expression_work: self.expression_work, value_size: self.value_size }
    }
}
