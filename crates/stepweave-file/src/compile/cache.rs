//! Gives a step the cache that all of a loader's files share, and says what may be kept in it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use stepweave::unstable::compiler::{copying_with, with_cache, with_refusals};
use stepweave::{Cache, Context, Step, StepError};
use stepweave_expr::{Expression, Lookup, Name, Value};

use super::executor::ActionExecutor;
use super::{Compiler, StepRef};
use crate::connector::FailWhen;
use crate::digest::{Digest, Digester};
use crate::failure::Failure;
use crate::json::{Head, Json};
use crate::offload::deferrable_with;
use crate::scope::Scope;

/// About what a header takes in a `HeaderMap`, besides its name and value.
const HEADER_OVERHEAD: usize = 128;
/// About how many times its size as JSON a list or an object takes once it is parsed.
const PARSED_GROWTH: usize = 8;

pub(super) type ReplyCache = Cache<Digest, Json>;

impl Compiler<'_> {
    pub(super) fn with_cache(
        &self,
        built: Step<Scope, Json>,
        step: &StepRef,
        work: &Arc<ActionExecutor>,
    ) -> Step<Scope, Json> {
        let (Some(settings), Some(call)) = (&step.cache, step.action.connector_call()) else { return built };
        let cache = self.shared.cache.get_or_init(|| {
            let max_bytes = self.options.limits.cache_size_beside(&self.options.memory);
            let cache = Cache::new(Duration::ZERO, max_bytes, |_, reply| size(reply));
            copying_with(with_refusals(cache.share_if(is_shareable), is_refusal), unparsed_copy)
        });
        // A connector's request need not say which server it goes to, but its settings and variables do.
        let mut of_step = Digester::default();
        of_step.add(call.definition().verb());
        of_step.add(format!("{:?}", settings.call_settings));
        let uses = call.expressions().into_iter().flat_map(Expression::uses);
        let variables =
            uses.filter_map(|found| if let Name::Env(name) = found.name { Some(name) } else { None });
        for name in BTreeSet::from_iter(variables) {
            of_step.add(self.config.env.get(name).map(ToString::to_string).unwrap_or_default());
        }
        // A reply that one run's `fail_when` lets pass, another's may refuse.
        let judging = call.definition().fail_when().map(FailWhen::expressions).unwrap_or_default();
        let judged_by = judging.into_iter().flat_map(Expression::uses).map(|found| found.name.clone());
        let judged_by = Vec::from_iter(judged_by.filter(|name| !matches!(name, Name::Reply)));
        let work = Arc::clone(work);
        let key = deferrable_with(move |scope: &Scope, cx: &Context| {
            let mut key = of_step.clone();
            judged_by.iter().for_each(|name| key.add(scope.get(name).to_string()));
            work.linked_call()
                .expect("only a connector's call has a cache")
                .add_to_cache_key(&mut key, cx, scope)?;
            Ok(key.finish())
        });
        with_cache(built, &cache.clone().ttl(settings.ttl).stale(settings.stale), move |cx, scope| {
            key(scope, cx)
        })
    }
}

/// A status that `accept_status` lets pass is still an error, unless it says that there is no such thing.
fn is_shareable(reply: &Json) -> bool {
    let Some(Head { status, headers, .. }) = reply.head.as_deref() else { return true };
    let forbids_storing = |value: &HeaderValue| {
        let mut directives = value.as_bytes().split(|byte| b",;".contains(byte));
        directives.any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"no-store"))
    };
    matches!(status, ..400 | 404 | 410)
        && !headers.contains_key(SET_COOKIE)
        && !headers.get_all(CACHE_CONTROL).iter().any(forbids_storing)
}

/// A reply that cannot be read and a login that is refused are permanent errors too, but say nothing of the kept value.
fn is_refusal(error: &StepError) -> bool {
    let status = error.downcast_ref().and_then(Failure::status);
    error.is_permanent() && status.is_some_and(|status| status >= 300 && status != 501)
}

fn size(reply: &Json) -> usize {
    let headers = reply.head.iter().flat_map(|head| &head.headers);
    let of_headers: usize =
        headers.map(|(name, value)| HEADER_OVERHEAD + name.as_str().len() + value.len()).sum();
    let is_parsed = matches!(reply.value, Value::List(_) | Value::Object(_)) && reply.value.has_bytes();
    reply
        .value
        .json_size()
        .saturating_mul(if is_parsed { PARSED_GROWTH } else { 1 })
        .saturating_add(of_headers)
}

/// A copy that stays as large as [`size`] says. JSON grows as expressions read it, and a header holds on to the whole
/// buffer that it was received in.
fn unparsed_copy(reply: &Json) -> Json {
    let value = match &reply.value {
        json @ (Value::List(_) | Value::Object(_)) if !json.has_bytes() => {
            json.unparsed_copy().or_else(|| Value::parse(&json.to_text()).ok()?.unparsed_copy())
        }
        _ => None,
    };
    let head = reply.head.as_deref().map(|head| {
        let copy =
            |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        let headers =
            HeaderMap::from_iter(head.headers.iter().map(|(name, value)| (name.clone(), copy(value))));
        Arc::new(Head { headers, ..head.clone() })
    });
    Json { value: value.unwrap_or_else(|| reply.value.clone()), head, hold: None, ..reply.clone() }
}
