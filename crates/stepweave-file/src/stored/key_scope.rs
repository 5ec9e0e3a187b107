//! Evaluates a file's `key` and `caller` for a request, before there is a run.

use stepweave_expr::{EvalLimits, Lookup, Name, Template, Value};

use crate::headers::{RequestHeaders, headers_value};
use crate::key_text::render_key;
use crate::scope::FileConfig;
use crate::syntax::InputError;

const MAX_REASON_BYTES: usize = 500;

/// All that the expressions in `key` and `caller` can see.
pub(super) struct KeyScope<'a> {
    pub config: &'a FileConfig,
    pub input: &'a Value,
    pub headers: &'a RequestHeaders,
}

impl KeyScope<'_> {
    /// Renders the template of `field`, which is `key` or `caller`.
    pub fn render(&self, field: &str, template: &Template) -> Result<String, InputError> {
        render_key(template, self).map_err(|error| {
            let reason = self.config.secrets.masker.mask_and_truncate(&error.to_string(), MAX_REASON_BYTES);
            InputError(format!("the flow's `{field}` has no value for this request: {reason}"))
        })
    }
}

impl Lookup for KeyScope<'_> {
    fn get(&self, name: &Name) -> Value {
        match name {
            Name::Input => self.input.clone(),
            Name::InputField(field) => self.input.field(field).cloned().unwrap_or_default(),
            Name::Env(name) => self.config.env.get(name).cloned().unwrap_or_default(),
            Name::Request => Value::object([("headers", headers_value(Some(&self.headers.0)))]),
            Name::RequestBody | Name::RequestRaw | Name::RequestClaims => self.headers.part(name),
            // A file that names anything else here does not load.
            _ => Value::Null,
        }
    }

    fn eval_limits(&self) -> EvalLimits {
        self.config.limits.for_evaluation()
    }
}
