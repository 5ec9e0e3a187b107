//! Reads a file's `jwt`, and refuses files in which a token could be got round.

use stepweave_expr::{Name, Span, Template, VisibleNames};

use super::{Action, Definition};
use crate::problem::Problem;
use crate::reader::{KeySpec, NAMES, Reader, Shape, Spanned, key, key_names};
use crate::yaml::Entry;

pub(crate) const JWT: &[KeySpec] = &[
    key("jwks_url", Shape::Text, "Where the issuer publishes its keys."),
    key("issuer", NAMES, "The token's `iss` must be this, or one of these."),
    key("audience", NAMES, "The token's `aud` must hold this, or one of these."),
];

#[derive(Debug)]
pub(crate) struct Jwt {
    pub span: Span,
    pub jwks_url: Spanned<Template>,
    pub issuer: Spanned<Template>,
    pub audience: Spanned<Template>,
    /// The three settings as they are written, by which two files' are compared.
    written: Vec<String>,
}

impl Jwt {
    pub fn templates(&self) -> [&Template; 3] {
        [&self.jwks_url.value, &self.issuer.value, &self.audience.value]
    }
}

impl Reader<'_> {
    pub(super) fn jwt(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Jwt {
        let table = self.table(entry, key_names(JWT));
        let mut written = Vec::new();
        let [jwks_url, issuer, audience] = ["jwks_url", "issuer", "audience"].map(|key| {
            let Some(setting) = table.get(key).filter(|setting| !setting.node.is_null()) else {
                self.error(entry.key_span, format!("`jwt` needs `{key}`"))
                    .help("a token counts only if it is signed by the issuer's keys, and is meant for this audience");
                return Spanned { value: Template::Constant("".into()), span: entry.key_span };
            };
            written.push(setting.node.to_value().to_string());
            let template = self.template(&setting.node, names);
            for found in template.uses().filter(|found| !matches!(found.name, Name::Env(_))) {
                let span = self.source.narrow(found.expression.span, found.text);
                self.error(span, format!("there is no `{}` here", found.text))
                    .help("`jwt` is fixed when the file is loaded, so it can use only `env`");
            }
            Spanned { value: template, span: setting.node.span }
        });
        Jwt { span: entry.key_span, jwks_url, issuer, audience, written }
    }

    pub(super) fn check_jwt(&mut self, file: &Definition) {
        match &file.jwt {
            Some(jwt) if file.schedule.is_some() => {
                self.error(jwt.span, "a schedule's runs have no token, so the file cannot have `jwt`")
                    .help("move the steps to a file that both a scheduled flow and a flow with `jwt` run");
            }
            Some(_) => {}
            None => {
                for found in file.uses().filter(|found| matches!(found.name, Name::RequestClaims)) {
                    let span = self.source.narrow(found.expression.span, found.text);
                    self.error(span, "there is no `request.claims` in a file without `jwt`").help(
                        "add `jwt: {jwks_url, issuer, audience}`, or have the claim passed in as an input",
                    );
                }
            }
        }
    }
}

/// Only the outermost file's `jwt` is checked, so a file that runs one with `jwt` must ask for the same token.
pub(super) fn unchecked_tokens(file: &Definition) -> impl Iterator<Item = Problem> {
    file.actions().filter_map(move |action| {
        let Action::Flow(nested) = action else { return None };
        let inner = action.nested()?.jwt.as_ref()?;
        if file.jwt.as_ref().is_some_and(|own| own.written == inner.written) {
            return None;
        }
        let message = format!(
            "`{}` has a `jwt` that this file's callers would not be checked against",
            nested.path.value
        );
        let mut problem = Problem::new(&file.source, nested.path.span, message);
        problem.help("give this file the same `jwt`, or move the shared steps to a file without one");
        Some(problem)
    })
}
