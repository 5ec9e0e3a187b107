//! The transport of flow tests, which answers every connector's calls from a script and records them.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::HeaderMap;
use indexmap::IndexMap;
use stepweave_expr::Value;

use super::{Attempt, Connector, Role, Transport, TransportError};

/// Names the calls of a step or of its undo, by the step's path. The numbers of items and rounds may be left out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct MockTarget {
    pub path: String,
    pub role: Role,
}

impl MockTarget {
    /// Whether this target names the call that was made at `actual`.
    pub fn covers(&self, actual: &Self) -> bool {
        let mut wanted = self.path.split('/').peekable();
        let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let fits = actual.path.split('/').all(|part| wanted.next_if_eq(&part).is_some() || is_number(part));
        fits && wanted.next().is_none() && self.role == actual.role
    }

    pub fn names_an_item(&self) -> bool {
        self.path.split('/').skip(1).any(|part| part.parse::<usize>().is_ok())
    }
}

impl fmt::Display for MockTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.role == Role::Undo { "undo " } else { "" }, self.path)
    }
}

/// Each target's answers, in turn. The last answer is repeated.
pub(crate) type MockScript = IndexMap<MockTarget, Vec<MockAnswer>>;

/// What a mock does with one call.
#[derive(Clone, Default)]
pub(crate) struct MockAnswer {
    pub delay: Duration,
    pub hang: bool,
    /// The call fails for this reason, before anything is sent.
    pub error: Option<String>,
    /// The call fails for this reason, after it may have been applied.
    pub lost: Option<String>,
    pub reply: MockReply,
}

/// A mock's reply, in terms that any connector can map to its own.
#[derive(Clone, Default)]
pub(crate) struct MockReply {
    /// An HTTP status, as `error.status` is for every connector. `None` is plain success.
    pub status: Option<u16>,
    /// The protocol's own code for an error, such as a SQLSTATE.
    pub code: Option<String>,
    /// How many rows the call changed.
    pub count: Option<u64>,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone)]
pub(crate) struct RecordedCall {
    pub target: MockTarget,
    pub was_mocked: bool,
    /// What was sent, under the keys that an expectation uses.
    pub sent: Value,
}

/// The mocks of one test. A flow that is compiled with them makes no real call.
#[derive(Clone)]
pub(crate) struct Mocks(Arc<Mutex<MockState>>);

struct MockState {
    script: MockScript,
    /// How many calls each target of the script has answered.
    answered: HashMap<MockTarget, usize>,
    calls: Vec<RecordedCall>,
}

impl Mocks {
    pub fn new(script: MockScript) -> Self {
        Self(Arc::new(Mutex::new(MockState { script, answered: HashMap::new(), calls: Vec::new() })))
    }

    pub fn calls(&self) -> Vec<RecordedCall> {
        self.state().calls.clone()
    }

    /// Records a call, and answers it as the script says.
    pub async fn answer(&self, target: MockTarget, sent: Value) -> Result<MockReply, TransportError> {
        let Some(answer) = self.next_answer(target, sent) else {
            return Err(TransportError::Unreachable("it has no mock".into()));
        };
        if answer.hang {
            std::future::pending::<()>().await;
        } else if !answer.delay.is_zero() {
            tokio::time::sleep(answer.delay).await;
        }
        match (answer.error, answer.lost) {
            (Some(cause), _) => Err(TransportError::Unreachable(cause)),
            (None, Some(cause)) => Err(TransportError::Lost(cause)),
            (None, None) => Ok(answer.reply),
        }
    }

    fn next_answer(&self, target: MockTarget, sent: Value) -> Option<MockAnswer> {
        let MockState { script, answered, calls } = &mut *self.state();
        let most_specific =
            script.iter().filter(|(mock, _)| mock.covers(&target)).max_by_key(|(mock, _)| mock.path.len());
        calls.push(RecordedCall { target, was_mocked: most_specific.is_some(), sent });
        let (mock, answers) = most_specific?;
        let count = answered.entry(mock.clone()).or_default();
        let answer = answers.get(*count).or(answers.last());
        *count += 1;
        answer.cloned()
    }

    fn state(&self) -> MutexGuard<'_, MockState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: Connector> Transport<C> for Mocks {
    async fn send(&self, request: &C::Request, attempt: &Attempt<'_>) -> Result<C::Reply, TransportError> {
        let target = MockTarget { path: attempt.cx.step().into(), role: attempt.role };
        self.answer(target, C::mock_request(request)).await.map(C::mock_reply)
    }
}
