//! Renders text that has a syntax of its own, such as XML or CSV, so that no value can inject structure.
//!
//! What the file writes is structure, and what its expressions fill in is data. A [`Writer`] follows the structure as
//! it grows, and escapes each value for the position that it has reached.

mod code;
mod delimited;
mod embedded;
mod markup;

use self::code::{Code, Language};
use self::delimited::{Csv, Form, Tsv};
use self::markup::Markup;
pub use self::markup::{Dialect, has_tag};
use super::{Part, Template};
use crate::analysis::{Encoding, Fragment, Reference};
use crate::error::EvalError;
use crate::escape::escape_markup;
use crate::eval::{Budget, Lookup};
use crate::tree::Expression;
use crate::value::Value;

/// Continues a message about an expression that gives a whole XML body.
pub const AMBIGUOUS_XML: &str = "is a whole XML document, in which markup cannot be told from values";

/// A syntax for which values can be escaped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// XML or HTML.
    Markup(Dialect),
    /// URL-encoded `name=value` pairs.
    Form,
    /// One JSON value on each line.
    JsonLines,
    /// Comma-separated values, or values with another separator.
    Csv,
    /// Tab-separated values.
    Tsv,
    /// A GraphQL document.
    GraphQl,
    /// A script.
    JavaScript,
}

/// Why a value cannot be written at its position. Each message continues a sentence about the value, and does not
/// quote the value, which may be a secret.
#[derive(Debug, thiserror::Error)]
enum EscapeError {
    #[error("is bytes that are not UTF-8, which cannot be part of a text")]
    NotUtf8,
    #[error("follows a backslash, which would change it")]
    AfterBackslash,
    #[error("has a tab or a line break, which tab-separated values cannot hold")]
    TsvSeparator,
    #[error("has the character U+{:04X}, which XML cannot hold", u32::from(*.0))]
    NotXmlCharacter(char),
    #[error("stands in a tag outside any attribute's value, where only a number can")]
    NotANumberInTag,
    #[error("stands in a tag outside any attribute's value, and is not a name")]
    NotANameInTag,
    #[error("would be run as a `javascript:` URL in the attribute `{attribute}`")]
    ScriptUrl { attribute: String },
    #[error("stands in {position}, where only letters, digits, spaces and `#%.,_-` can")]
    NotPlainText { position: String },
}

impl EscapeError {
    /// Completes the message with its `subject`, which names the value.
    fn about(self, subject: &str) -> EvalError {
        EvalError::new(format!("{subject} {self}"))
    }
}

/// Builds a text of one syntax, and tracks where in that syntax the text ends.
trait Writer {
    /// Whether a quoted string in an expression at this position is structure, as `'<li>'` is between elements.
    fn is_structure(&self, literal: &str) -> bool;

    /// Appends text as it is.
    fn structure(&mut self, text: &str);

    /// Appends a value, escaped for this position.
    fn data(&mut self, value: &Value) -> Result<(), EscapeError>;

    /// Appends a text that has an encoding. Where that is the encoding of this position, it is not applied twice.
    fn encoded(&mut self, _: Encoding, text: &Value) -> Result<(), EscapeError> {
        self.data(text)
    }

    fn finish(self: Box<Self>) -> String;
}

impl Syntax {
    fn writer(self) -> Box<dyn Writer> {
        match self {
            Self::Markup(dialect) => Box::new(Markup::new(dialect)),
            Self::Form => Box::<Form>::default(),
            Self::JsonLines => Box::new(Code::new(Language::JsonLines)),
            Self::Csv => Box::<Csv>::default(),
            Self::Tsv => Box::<Tsv>::default(),
            Self::GraphQl => Box::new(Code::new(Language::GraphQl)),
            Self::JavaScript => Box::new(Code::new(Language::JavaScript)),
        }
    }

    /// Escapes a value that is the whole text but is not known to be a document. Only HTML needs that: a browser would
    /// read the tags in such a value, even inside JSON.
    pub fn escape_whole(self, value: Value) -> Result<Value, EvalError> {
        if !matches!(self, Self::Markup(Dialect::Html | Dialect::Xhtml)) {
            return Ok(value);
        }
        if let Value::Bytes(_) = value {
            return Err(EvalError::new(
                "the page is bytes, which cannot be escaped; if they can be trusted, write `raw(…)`",
            ));
        }
        let mut writer = self.writer();
        writer.data(&value).map_err(|error| error.about("the text"))?;
        Ok(writer.finish().into())
    }
}

impl Template {
    /// Renders a body or a response of this syntax.
    ///
    /// A template that only names a value gives that value unescaped, if `is_document` accepts the reference.
    pub fn render_text(
        &self,
        syntax: Syntax,
        scope: &dyn Lookup,
        is_document: &dyn Fn(&Reference<'_>) -> bool,
    ) -> Result<Value, EvalError> {
        let mut renderer =
            TextRenderer { syntax, writer: syntax.writer(), budget: Budget::new(scope.eval_limits()) };
        match self {
            Self::Constant(value) => return Ok(value.clone()),
            Self::List(_) | Self::Object(_) => return syntax.escape_whole(self.render(scope)?),
            Self::Expression(expression) if is_document_reference(expression, is_document) => {
                let value = expression.evaluate(scope)?;
                let is_document = matches!(value, Value::Text(_) | Value::Bytes(_));
                return if is_document { Ok(value) } else { syntax.escape_whole(value) };
            }
            Self::Expression(expression) if expression.is_call_of("raw") => {
                let value = expression.evaluate(scope)?;
                return Ok(if let Value::Bytes(_) = value {
                    value
                } else {
                    Value::Text(value.to_text().into())
                });
            }
            Self::Expression(expression)
                if !expression.has_structure(&|literal| renderer.writer.is_structure(literal)) =>
            {
                let value = expression.evaluate(scope)?;
                // Bytes can be made of joined text, so they are no safer than a string. Decoded ones are a file.
                let is_ambiguous = match value {
                    Value::Bytes(_) => !expression.is_call_of("base64.decode"),
                    _ => matches!(value, Value::Text(_)),
                };
                if syntax == Syntax::Markup(Dialect::Xml) && is_ambiguous {
                    return Err(EvalError::new(format!(
                        "{} {AMBIGUOUS_XML}; if it can be trusted, write `raw(…)`",
                        expression.display_name
                    )));
                }
                return syntax.escape_whole(value);
            }
            Self::Expression(expression) => renderer.interpolate(expression, scope)?,
            Self::Interpolated(parts) => {
                for part in parts {
                    match part {
                        Part::Text(literal) => renderer.writer.structure(literal),
                        Part::Expression(expression) => renderer.interpolate(expression, scope)?,
                    }
                }
            }
        }
        renderer.budget.check(renderer.writer.finish().into())
    }
}

fn is_document_reference(expression: &Expression, is_document: &dyn Fn(&Reference<'_>) -> bool) -> bool {
    expression.as_references().is_some_and(|references| references.iter().all(is_document))
}

struct TextRenderer {
    syntax: Syntax,
    writer: Box<dyn Writer>,
    budget: Budget,
}

impl TextRenderer {
    fn interpolate(&mut self, expression: &Expression, scope: &dyn Lookup) -> Result<(), EvalError> {
        let Self { syntax, writer, budget } = self;
        if !expression.has_structure(&|literal| writer.is_structure(literal)) {
            let value = expression.evaluate(scope)?;
            budget.reserve_bytes(value.json_size())?;
            let written = match expression.encoding() {
                Some(encoding) => writer.encoded(encoding, &value),
                None => writer.data(&value),
            };
            return written.map_err(|error| error.about(&expression.display_name));
        }
        expression.for_each_fragment(scope, &mut |fragment| {
            let (Fragment::Structure(value)
            | Fragment::Data(value)
            | Fragment::XmlEscaped(value)
            | Fragment::Encoded(_, value)) = fragment;
            budget.reserve_bytes(value.json_size())?;
            let written = match fragment {
                Fragment::Structure(Value::Bytes(bytes)) => {
                    str::from_utf8(bytes).map(|text| writer.structure(text)).map_err(|_| EscapeError::NotUtf8)
                }
                Fragment::Structure(_) => {
                    writer.structure(&value.to_text());
                    Ok(())
                }
                // Markup escapes it anyway, and must not do so twice.
                Fragment::XmlEscaped(_) if !matches!(syntax, Syntax::Markup(_)) => {
                    writer.data(&escape_markup(&value.to_text()).into())
                }
                Fragment::Encoded(encoding, _) => writer.encoded(encoding, value),
                Fragment::Data(_) | Fragment::XmlEscaped(_) => writer.data(value),
            };
            written.map_err(|error| error.about(&format!("a value in {}", expression.display_name)))
        })
    }
}
