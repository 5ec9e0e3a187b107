//! Renders a call into the request of one attempt.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use prost_reflect::MethodDescriptor;
use prost_reflect::prost::Message;
use stepweave_expr::{EvalError, Value, reserve_memory};

use super::message::{self, decode_base64};
use super::{Endpoint, GrpcCall};
use crate::connector::Attempt;
use crate::digest::{Digest, Digester};
use crate::headers::is_tracing;
use crate::protocols::http::{add_call_headers, add_credential_headers};

/// A request as the file defines it. The channel adds the time left, and the headers of gRPC itself.
#[derive(Clone)]
pub(crate) struct GrpcRequest {
    pub(super) service: Arc<str>,
    pub(super) method: MethodDescriptor,
    descriptors: Digest,
    pub(super) metadata: HeaderMap,
    pub(super) body: Value,
    /// The body as it is sent: a zero for no compression, its length, and its protobuf.
    pub(super) frame: Bytes,
}

impl GrpcRequest {
    /// The body stands for the frame, in which a map's entries have no fixed order.
    pub(super) fn add_to(&self, key: &mut Digester) {
        key.add(self.descriptors);
        key.add(self.method.full_name());
        key.add(self.body.to_string());
        for (name, value) in self.metadata.iter().filter(|(name, _)| !is_tracing(name)) {
            key.add(name.as_str());
            key.add(value.as_bytes());
        }
    }
}

pub(super) fn render(
    call: &GrpcCall,
    endpoint: &Endpoint,
    attempt: &Attempt<'_>,
) -> Result<GrpcRequest, EvalError> {
    let mut metadata = HeaderMap::new();
    add_call_headers(
        &mut metadata,
        &call.headers,
        call.idempotency_key.as_ref(),
        &endpoint.forward_headers,
        attempt,
    )?;
    if let Some(credentials) = attempt.scope.credentials() {
        if !credentials.query.is_empty() {
            return Err(EvalError::new(
                "the service's login gave a `query`, and gRPC can send only `headers`",
            ));
        }
        add_credential_headers(&mut metadata, &call.headers, credentials);
    }
    for (name, value) in &metadata {
        check_value(name, value.as_bytes())?;
    }

    let method = call.method().clone();
    let with_key =
        call.uses_key.then(|| attempt.scope_with_key(call.idempotency_key.as_ref())).transpose()?;
    let scope = with_key.as_ref().unwrap_or(attempt.scope);
    let body = call.body.as_ref().map(|body| body.render_escaped(None, scope)).transpose()?;
    // The body is copied into a message, and that into a frame.
    reserve_memory(body.as_ref().map_or(0, |body| 3 * body.json_size()));
    let body = body.filter(|body| !body.is_null()).unwrap_or_else(|| Value::object::<&str>([]));
    let message = message::from_value(&method.input(), &body)
        .map_err(|mismatch| EvalError::new(mismatch.within("body").to_string()))?;
    let length = u32::try_from(message.encoded_len())
        .map_err(|_| EvalError::new("`body` is larger than the 4 GiB that gRPC can carry"))?;
    let mut frame = Vec::with_capacity(length as usize + 5);
    frame.push(0);
    frame.extend(length.to_be_bytes());
    message.encode_raw(&mut frame);
    Ok(GrpcRequest {
        service: Arc::clone(&call.service),
        method,
        descriptors: call.descriptors,
        metadata,
        body,
        frame: frame.into(),
    })
}

/// A server may drop a value that gRPC does not allow, and run the method without it.
fn check_value(name: &HeaderName, value: &[u8]) -> Result<(), EvalError> {
    let complaint = if name.as_str().ends_with("-bin") {
        let is_base64 =
            value.split(|&byte| byte == b',').all(|part| decode_base64(part.trim_ascii()).is_some());
        let is_url_safe = value.contains(&b'-') || value.contains(&b'_');
        (!is_base64 || is_url_safe).then_some("must be bytes or standard base64, as its name ends in `-bin`")
    } else {
        let is_printable = value.iter().all(|byte| (b' '..=b'~').contains(byte));
        (!is_printable)
            .then_some("must be printable ASCII; send other text as bytes, under a name that ends in `-bin`")
    };
    complaint.map_or(Ok(()), |complaint| Err(EvalError::new(format!("the metadata `{name}` {complaint}"))))
}
