//! Compilation: from an expression's text to its tree, with every name and function resolved.

mod function_help;
mod lex;
mod lower;
mod macros;
mod names;

pub(crate) use self::lex::closing_brace;
pub use self::lex::is_identifier_char;
pub use self::names::{Declarations, VisibleNames};
use crate::error::CompileError;
use crate::span::Span;
use crate::tree::Expression;

/// How many characters of an expression its display name quotes.
const QUOTED_LENGTH: usize = 80;

impl Expression {
    /// Compiles `text`, which is what comes between `${` and `}`. `location`, such as `order.yaml:17`, goes into the
    /// expression's display name.
    ///
    /// # Errors
    ///
    /// With every error that was found, and at least one.
    pub fn compile(
        text: &str,
        names: VisibleNames<'_>,
        span: Span,
        location: &str,
    ) -> Result<Self, Vec<CompileError>> {
        let root = lower::compile(text, names)?;
        let one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let ellipsis = if one_line.chars().count() > QUOTED_LENGTH { "…" } else { "" };
        let display_name = format!("`${{{one_line:.QUOTED_LENGTH$}{ellipsis}}}` ({location})");
        Ok(Self { root, span, display_name })
    }
}
