//! The smallest whole connector, for a broker of queues in memory: `peek` counts messages, and `publish` adds one.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use http::{HeaderMap, HeaderName};
use stepweave_expr::{EvalError, Part, Template, Value, VisibleNames};

use crate::connector::{
    Attempt, CallDefinition, CallEffect, CallError, CallKeys, Connector, ErrorClass, LinkError, MockReply,
    RequestPart, Transport, TransportError,
};
use crate::json::{Head, Json};
use crate::reader::{KeySpec, Reader, Shape, Spanned, key};
use crate::scope::FileConfig;

#[derive(Debug)]
pub(crate) struct QueueCall {
    is_publish: bool,
    queue: Spanned<Vec<Part>>,
    message: Template,
}

#[derive(Clone)]
pub(crate) struct QueueRequest {
    is_publish: bool,
    queue: String,
    message: Value,
}

#[derive(Clone)]
pub(crate) enum QueueReply {
    /// The length of the queue.
    Done(Value),
    /// The broker echoes a message that it refuses.
    Refused(Value),
    /// The broker lost its leader, which may have taken the message.
    NoLeader,
}

impl CallDefinition for QueueCall {
    fn effect(&self) -> CallEffect {
        if self.is_publish { CallEffect::Write } else { CallEffect::Read }
    }

    fn verb(&self) -> &str {
        if self.is_publish { "PUBLISH" } else { "PEEK" }
    }

    fn request_parts(&self) -> Vec<RequestPart<'_>> {
        let queue = RequestPart::Address { parts: &self.queue.value, span: self.queue.span };
        vec![queue, RequestPart::Fields(&self.message)]
    }
}

impl Connector for QueueCall {
    const ACTIONS: &'static [KeySpec] = &[
        key("peek", Shape::Text, "Counts the messages in this queue."),
        key("publish", Shape::Text, "Adds a message to this queue."),
    ];
    const OPTIONS: &'static [KeySpec] = &[key("message", Shape::Any, "The message to publish.")];
    const MOCK_FIELDS: &'static [&'static str] = &["queue", "message"];

    type Endpoint = ();
    type Clients = ();
    type Transport = BrokerOfRun;
    type Request = QueueRequest;
    type Reply = QueueReply;

    fn parse(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Self {
        let CallKeys { action, table, .. } = keys;
        let span = action.node.span;
        let queue = reader.text(Some(action)).unwrap_or_default();
        let message = table.get("message").map(|message| reader.template(&message.node, names));
        Self {
            is_publish: &*action.key == "publish",
            queue: Spanned { value: reader.parts(queue, span, names), span },
            message: message.unwrap_or(Template::Constant(Value::Null)),
        }
    }

    fn endpoint(&self, _: &FileConfig, _: &[HeaderName]) -> Result<(), LinkError> {
        Ok(())
    }

    fn transport(&self, (): &(), (): &mut ()) -> Result<BrokerOfRun, LinkError> {
        Ok(BrokerOfRun)
    }

    fn render(&self, (): &(), attempt: &Attempt<'_>) -> Result<QueueRequest, EvalError> {
        let mut queue = String::new();
        for part in &self.queue.value {
            match part {
                Part::Text(text) => queue += text,
                Part::Expression(expression) => match expression.evaluate(attempt.scope)? {
                    Value::Null => return Err(EvalError::new("the queue's name is null")),
                    value => queue += &value.to_text(),
                },
            }
        }
        let message = self.message.render_escaped(None, attempt.scope)?;
        Ok(QueueRequest { is_publish: self.is_publish, queue, message })
    }

    fn interpret(
        &self,
        _: &Self::Request,
        reply: &mut QueueReply,
        _: &Attempt<'_>,
    ) -> Result<Json, Box<CallError>> {
        match reply.clone() {
            QueueReply::Done(length) => Ok(length.into()),
            QueueReply::Refused(echo) => {
                let error = CallError::new(ErrorClass::Refused, "refused the message".into());
                Err(Box::new(CallError { body: Some(echo), ..error }))
            }
            QueueReply::NoLeader => {
                let error = CallError::new(ErrorClass::UnknownOutcome, "has no leader".into());
                Err(Box::new(CallError { head: Some(Head::new(503, HeaderMap::new())), ..error }))
            }
        }
    }

    fn describe(request: &QueueRequest) -> String {
        format!("queue {}", request.queue)
    }

    fn mock_request(request: &QueueRequest) -> Value {
        Value::object([("queue", request.queue.as_str().into()), ("message", request.message.clone())])
    }

    fn mock_reply(reply: MockReply) -> QueueReply {
        match reply.status {
            Some(400..) => QueueReply::Refused(reply.body),
            _ => QueueReply::Done(reply.body),
        }
    }
}

/// Reaches the [`Broker`] that a test has put among its run's values.
pub(crate) struct BrokerOfRun;

impl Transport<QueueCall> for BrokerOfRun {
    async fn send(
        &self,
        request: &QueueRequest,
        attempt: &Attempt<'_>,
    ) -> Result<QueueReply, TransportError> {
        let mut state = attempt.cx.value::<Broker>().expect("the run has a broker").0.lock().unwrap();
        state.requests.push(format!("{} {}", request.queue, request.message));
        let queue = state.queues.entry(request.queue.clone()).or_default();
        match queue.failures.pop_front() {
            Some("busy") => Err(TransportError::Unreachable("the broker is busy".into())),
            Some("lost") => Err(TransportError::Lost("the connection broke".into())),
            Some("no leader") => Ok(QueueReply::NoLeader),
            Some(_) => Ok(QueueReply::Refused(request.message.clone())),
            None => {
                queue.length += usize::from(request.is_publish);
                Ok(QueueReply::Done(queue.length.into()))
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Broker(Arc<Mutex<BrokerState>>);

#[derive(Default)]
struct BrokerState {
    queues: HashMap<String, Queue>,
    requests: Vec<String>,
}

#[derive(Default)]
struct Queue {
    length: usize,
    failures: VecDeque<&'static str>,
}

impl Broker {
    /// A broker at which the first requests for `queue` fail, each as `busy`, `lost`, `no leader` or `refused`.
    pub fn failing(queue: &str, failures: &[&'static str]) -> Self {
        let broker = Self::default();
        let failures = failures.iter().copied().collect();
        broker.0.lock().unwrap().queues.insert(queue.into(), Queue { length: 0, failures });
        broker
    }

    /// The queue and the message of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.0.lock().unwrap().requests.clone()
    }
}
