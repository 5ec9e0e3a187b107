//! The templates of a request, each with the role that it plays.
//!
//! A connector only lists them. The role decides where null is an error, which values are credentials, and which
//! text `check` examines for unescaped values.

use http::HeaderName;
use stepweave_expr::{Expression, Name, Part, Span, Syntax, Template, Value};

use crate::headers::{for_each_header_value, is_credential_header};
use crate::mask::is_credential_field;
use crate::scope::Scope;

#[derive(Clone, Copy)]
pub(crate) enum RequestPart<'a> {
    /// Where the request goes, such as a URL. An expression just before an `@` is a password. Rendering must fail if
    /// an expression is null.
    Address { parts: &'a [Part], span: Span },
    /// A header, or an item of metadata. Its name says whether it is a credential.
    Header(&'a HeaderName, &'a Template),
    /// Named values that end up in the address, where null cannot be joined into text.
    Query(&'a Template),
    /// Data that is rendered with [`Template::render_escaped`], such as a JSON body or a form.
    Fields(&'a Template),
    /// Text that is rendered with [`Template::render_text`], such as XML. Its syntax is `None` if that is computed.
    Document(&'a Template, Option<Syntax>),
    /// Data that is rendered with [`Template::render`] and sent as it is, with nothing escaped. This suits the bound
    /// parameters of a SQL statement, which travel apart from its text and may be null. A field counts as a
    /// credential only by its name, so the items of a list never do.
    Opaque(&'a Template),
    /// The key that the file chooses in place of the engine's. The step's undo sees it as `key`.
    IdempotencyKey(&'a Template),
}

impl<'a> RequestPart<'a> {
    pub fn expressions(self) -> Vec<&'a Expression> {
        match self {
            Self::Address { parts, .. } => parts.iter().filter_map(Part::expression).collect(),
            Self::Header(_, template)
            | Self::Query(template)
            | Self::Fields(template)
            | Self::Document(template, _)
            | Self::Opaque(template)
            | Self::IdempotencyKey(template) => template.expressions(),
        }
    }

    /// The expressions that fail the call if they are null.
    pub fn non_null_expressions(self) -> Vec<&'a Expression> {
        match self {
            Self::Address { .. } => self.expressions(),
            Self::Header(_, template) | Self::Query(template) | Self::IdempotencyKey(template) => {
                template.interpolated()
            }
            Self::Fields(_) | Self::Document(..) | Self::Opaque(_) => Vec::new(),
        }
    }

    /// The expressions that stand where a credential goes: as a password, or in a header or a field so named.
    pub fn credential_expressions(self) -> Vec<&'a Expression> {
        match self {
            Self::Address { parts, .. } => {
                let password = |pair: &'a [Part]| match pair {
                    [Part::Expression(password), Part::Text(host)] if host.starts_with('@') => Some(password),
                    _ => None,
                };
                parts.windows(2).filter_map(password).collect()
            }
            Self::Header(name, value) if is_credential_header(name) => value.expressions(),
            Self::Header(..) | Self::IdempotencyKey(_) => Vec::new(),
            Self::Query(data) | Self::Fields(data) | Self::Document(data, _) | Self::Opaque(data) => {
                in_credential_fields(data)
            }
        }
    }

    /// The secrets that this part sends, in spellings that the run's own secrets may not have: credentials from
    /// the input or from another step, and text that is derived from a secret, such as its base64.
    ///
    /// This evaluates the part again, so that only a failed call pays for it.
    pub(super) fn secrets(self, scope: &Scope) -> Vec<String> {
        let mut secrets = Vec::new();
        let mut credentials = self.credential_expressions();
        for expression in self.expressions() {
            secrets.extend(expression.derived_secrets(scope));
            if reads_credential_field(expression) {
                credentials.push(expression);
            }
        }
        for credential in credentials {
            if let Ok(text @ Value::Text(_)) = credential.evaluate(scope) {
                secrets.push(text);
            }
        }
        if let Self::Header(name, template) = self
            && (is_credential_header(name) || is_derived_from_secret(template))
        {
            // A header that cannot be rendered was not sent.
            let _ = for_each_header_value(template, scope, |text| {
                secrets.push(text.into());
                Ok(())
            });
        }
        secrets.iter().map(|secret| secret.to_text().into_owned()).collect()
    }
}

/// The expressions under fields that are named as credentials, at any depth.
fn in_credential_fields(template: &Template) -> Vec<&Expression> {
    match template {
        Template::List(items) => items.iter().flat_map(in_credential_fields).collect(),
        Template::Object(fields) => {
            let mut found = Vec::new();
            for (name, field) in fields {
                found.extend(if is_credential_field(name) {
                    field.expressions()
                } else {
                    in_credential_fields(field)
                });
            }
            found
        }
        _ => Vec::new(),
    }
}

/// Whether an expression reads a field that is named as a credential, as `steps.login.access_token` does.
fn reads_credential_field(expression: &Expression) -> bool {
    let uses = expression.uses();
    uses.iter().any(|found| found.full_path.iter().flatten().any(|field| is_credential_field(field)))
}

/// Whether a template does more with `env` or the caller's headers than to copy a variable.
fn is_derived_from_secret(template: &Template) -> bool {
    let computed = template.expressions().into_iter().filter(|expression| expression.as_env().is_none());
    computed.flat_map(Expression::uses).any(|found| matches!(found.name, Name::Env(_) | Name::Request))
}
