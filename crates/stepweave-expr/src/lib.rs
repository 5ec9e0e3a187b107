//! The values, expressions and templates of stepweave flow files.
//!
//! **The whole API of this crate is unstable.** It exists for `stepweave-file`, which pins its exact version. Use that
//! crate to load and run flow files.
//!
//! An [`Expression`] is CEL text, compiled against the [`VisibleNames`] at its position in a file. It is evaluated
//! against a [`Lookup`], which gives each [`Name`] its [`Value`]. A [`Template`] is text, a list or an object with
//! expressions in it. Nothing here does I/O, and every evaluation is bounded by [`EvalLimits`].
//!
//! ```
//! use stepweave_expr::{Declarations, EvalLimits, Expression, Lookup, Name, Span, Value, VisibleNames};
//!
//! struct Price(Value);
//!
//! impl Lookup for Price {
//!     fn get(&self, _: &Name) -> Value {
//!         self.0.clone()
//!     }
//!
//!     fn eval_limits(&self) -> EvalLimits {
//!         EvalLimits::default()
//!     }
//! }
//!
//! let declarations = Declarations { inputs: ["price".into()].into(), ..Declarations::default() };
//! let names = VisibleNames::new(&declarations);
//! let total = Expression::compile("input.price * 3", names, Span::default(), "order.yaml:1").unwrap();
//!
//! let price = Price(Value::parse("19.90").unwrap());
//! assert_eq!(total.evaluate(&price).unwrap().to_string(), "59.70");
//! ```

// The layers, from the bottom up. Each module imports only from those before it:
// 1. `limits`, `span`, `suggest`, `escape`, `error`, `interrupt` and `memory`, which import nothing;
// 2. `value`: JSON data, and bytes;
// 3. `tree`: the compiled form of an expression;
// 4. `eval`: its evaluation;
// 5. `compile`, which builds a tree from text, and `analysis`, which inspects one;
// 6. `template`: text, lists and objects that hold expressions.
mod analysis;
mod compile;
mod error;
mod escape;
mod eval;
mod interrupt;
mod limits;
mod memory;
mod span;
mod suggest;
mod template;
mod tree;
mod value;

pub use crate::analysis::{Assumption, Guard, PathKey, Reference, Use};
pub use crate::compile::{Declarations, VisibleNames, is_identifier_char};
pub use crate::error::{CompileError, EvalError};
pub use crate::escape::{PERCENT_ENCODED, percent_encode};
pub use crate::eval::{Budget, Lookup, TimestampError, USE_INT_HINT, parse_duration, parse_timestamp};
pub use crate::interrupt::{Interrupted, checkpoint, checkpoint_bytes, until_abandoned, within};
pub use crate::limits::{EvalLimits, MAX_DEPTH, format_size};
pub use crate::memory::{Hold, Meter, reserve_memory, with_meter};
pub use crate::span::Span;
pub use crate::suggest::{quoted, suggest};
pub use crate::template::{AMBIGUOUS_XML, Dialect, Part, Segment, Syntax, Template, has_tag, split_template};
pub use crate::tree::{ERROR_KINDS, Expression, Name, OUTCOMES};
pub use crate::value::{Fields, JsonError, Value};
