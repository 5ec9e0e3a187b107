//! The rules for the key of a request that has headers as well as an input, as a flow file's has.
//!
//! Both must match for a repeat. An earlier run of the same request may also be stored under another name: version 1 of
//! the store scoped a key by the caller's credentials, and a flow may have gained a `caller` since.

use stepweave::RunId;

use super::{Hash, Key, KeyName, KeyedRun, run_named, salted};
use crate::error::{StoreError, StoreErrorKind};
use crate::status::RunStatus;

pub(crate) struct KeyHeaders {
    pub hash: Hash,
    /// The names of the headers that went into `hash`, for error messages.
    pub names: Vec<String>,
    /// A hash of all that a check of the request's signature can depend on, if the flow may make one.
    pub signature: Option<Hash>,
    /// Set if the flow has a `caller`.
    pub before_caller: Option<BeforeCaller>,
    /// The names that version 1 could have given this request, the likeliest first.
    pub v1_names: Vec<KeyName>,
    pub v1_input: [Hash; 2],
    /// Whether [`Submit::caller`](crate::Submit::caller) was used, which meant the same in version 1.
    pub has_rust_caller: bool,
}

/// How this request would have been stored before its flow gained a `caller`.
pub(crate) struct BeforeCaller {
    pub name: KeyName,
    pub headers: Hash,
}

impl KeyHeaders {
    pub(super) fn find_run(&self, key: &Key, candidates: &[KeyedRun]) -> Result<Option<RunId>, StoreError> {
        if let Some(run) = run_named(candidates, &key.name)
            && !is_v1(run)
        {
            self.check_not_forged(key, run)?;
            return if !run.has_input(&key.input) {
                Err(key.reused_with_other_input())
            } else if !has_headers(run, &self.hash) {
                Err(self.reused_with_other_headers(key))
            } else {
                Ok(Some(run.id))
            };
        }
        match self.find_v1_run(key, candidates)? {
            Some(id) => Ok(Some(id)),
            None => self.find_run_before_caller(key, candidates),
        }
    }

    fn find_v1_run(&self, key: &Key, candidates: &[KeyedRun]) -> Result<Option<RunId>, StoreError> {
        let named = self.v1_names.iter().filter_map(|name| run_named(candidates, name));
        let of_same_caller = Vec::from_iter(named.filter(|run| is_v1(run)));
        if let Some(run) = of_same_caller.iter().find(|run| run.has_input(&self.v1_input)) {
            return Ok(Some(run.id));
        } else if !of_same_caller.is_empty() {
            return Err(key.reused_with_other_input());
        }
        // A run under other credentials may be this request from before a token was refreshed. Only if the flow has a
        // `caller` does a different input show that it was another request.
        let may_be_this_request = |run: &KeyedRun| {
            self.before_caller.is_none()
                || run.name.as_ref() == Some(&key.name)
                || run.has_input(&self.v1_input)
        };
        if candidates.iter().any(|run| is_v1(run) && may_be_this_request(run)) {
            return Err(reused_by_unknown_caller(key));
        }
        Ok(None)
    }

    fn find_run_before_caller(
        &self,
        key: &Key,
        candidates: &[KeyedRun],
    ) -> Result<Option<RunId>, StoreError> {
        let Some(BeforeCaller { name, headers }) = &self.before_caller else { return Ok(None) };
        match run_named(candidates, name).filter(|run| run.has_input(&key.input)) {
            Some(run) if has_headers(run, headers) => self.check_not_forged(key, run).map(|()| Some(run.id)),
            Some(_) => Err(reused_by_unknown_caller(key)),
            None => Ok(None),
        }
    }

    /// A signature is checked by the run, so until then a forged request holds the key. A real one must neither join
    /// that run nor be refused for good.
    fn check_not_forged(&self, key: &Key, run: &KeyedRun) -> Result<(), StoreError> {
        // A run that has failed and still holds its key has sent a write, which comes after the check.
        let is_verified =
            matches!(run.status, RunStatus::Succeeded | RunStatus::Degraded | RunStatus::Failed);
        let stored = run.hashes[1].get(2 * size_of::<Hash>()..).filter(|hash| !hash.is_empty());
        let own = self.signature.map(|signature| salted(&run.salt, &signature));
        if is_verified || stored == own.as_ref().map(Hash::as_slice) {
            return Ok(());
        }
        let message = format!(
            "the key `{}` is held by a request with another signature, whose run has not succeeded yet",
            key.name.text.escape_debug()
        );
        Err(StoreError::new(StoreErrorKind::KeyUnverified, message))
    }

    fn reused_with_other_headers(&self, key: &Key) -> StoreError {
        let names = match &*self.names {
            [] => String::new(),
            names => format!(" (`{}`)", names.join("`, `")),
        };
        let advice = if self.has_rust_caller || self.before_caller.is_some() {
            "The same `caller` may change only its credentials"
        } else {
            "That may have been somebody else. To accept a refreshed token, the flow must say whose key it is, \
             with `caller`"
        };
        key.reused(&format!(
            "with another value of a header that the flow reads or forwards{names}. {advice}"
        ))
    }
}

fn reused_by_unknown_caller(key: &Key) -> StoreError {
    key.reused(
        "with other credentials or forwarded headers, by a run that has no `caller` to say whose it is. \
         Only the very same request gets that run's answer",
    )
}

/// Version 1 stored the hash of the input alone, with no hash of the headers after it.
fn is_v1(run: &KeyedRun) -> bool {
    run.hashes[0].len() == size_of::<Hash>()
}

fn has_headers(run: &KeyedRun, headers: &Hash) -> bool {
    run.hashes[0].ends_with(&salted(&run.salt, headers))
}
