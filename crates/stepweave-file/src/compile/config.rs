//! Reads the variables that a flow's files name, and works out which values are secret.

use std::collections::{HashMap, HashSet};
use std::env::VarError;
use std::sync::Arc;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use stepweave_expr::{Expression, Name, Template, Value};

use super::CompileOptions;
use crate::connector::RequestPart;
use crate::headers::{headers_in, is_credential_header};
use crate::mask::{Secrets, is_credential_variable};
use crate::problem::Problem;
use crate::scope::FileConfig;
use crate::syntax::{Auth, Definition};

pub(super) fn file_config(
    files: &[Arc<Definition>],
    options: &CompileOptions<'_>,
) -> Result<FileConfig, Vec<Problem>> {
    let env = read_env(files, options)?;
    let credential_variables = credential_variables(files);
    let mut secrets = Secrets::default();
    for (name, value) in &env {
        secrets.add_variable(name, &value.to_text(), credential_variables.contains(name));
    }
    Ok(FileConfig {
        env,
        limits: options.limits,
        memory: options.memory.clone(),
        is_version_1: options.is_version_1,
        secrets,
        secret_headers: secret_headers(files),
    })
}

/// Reads each variable that the files name. One that cannot be read is reported once, where it is first named.
fn read_env(
    files: &[Arc<Definition>],
    options: &CompileOptions<'_>,
) -> Result<HashMap<Arc<str>, Value>, Vec<Problem>> {
    let mut env = HashMap::new();
    let mut problems = Vec::new();
    for file in files {
        for found in file.uses() {
            let Name::Env(name) = found.name else { continue };
            env.entry(Arc::clone(name)).or_insert_with(|| {
                let reason = match (options.env)(name) {
                    Ok(value) => return Value::from(value),
                    Err(VarError::NotPresent) => "is not set",
                    Err(VarError::NotUnicode(_)) => "is not valid Unicode",
                };
                let span = file.source.narrow(found.expression.span, found.text);
                problems.push(Problem::new(
                    &file.source,
                    span,
                    format!("the environment variable `{name}` {reason}"),
                ));
                Value::Null
            });
        }
    }
    if problems.is_empty() { Ok(env) } else { Err(problems) }
}

/// The variables that are named as credentials, or that a call sends as one.
fn credential_variables(files: &[Arc<Definition>]) -> HashSet<Arc<str>> {
    let mut variables = HashSet::new();
    for file in files {
        for found in file.uses() {
            if let Name::Env(name) = found.name
                && is_credential_variable(name)
            {
                variables.insert(Arc::clone(name));
            }
        }
        let of_auth = file.auth.values().filter_map(Auth::secret).flat_map(Template::expressions);
        let sent = file.request_parts().flat_map(RequestPart::credential_expressions).chain(of_auth);
        for found in sent.flat_map(Expression::uses) {
            if let Name::Env(name) = found.name {
                variables.insert(Arc::clone(name));
            }
        }
    }
    variables
}

/// The caller's headers whose values are secret: those that are forwarded, and credentials that expressions read.
fn secret_headers(files: &[Arc<Definition>]) -> Vec<HeaderName> {
    let mut headers = HashSet::from([AUTHORIZATION, COOKIE]);
    for file in files {
        headers.extend(file.all_forwarded_headers().cloned());
        let read = headers_in(file.uses()).into_iter().flatten().filter_map(|name| name.parse().ok());
        headers.extend(read.filter(is_credential_header));
    }
    headers.into_iter().collect()
}
