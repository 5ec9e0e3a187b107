//! The request that a test's run serves: its `headers`, its `body` and its token's `claims`.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use stepweave_expr::Value;

use crate::file::FlowFile;
use crate::headers::RequestHeaders;
use crate::syntax::InputError;

pub(super) struct TestRequest {
    pub headers: HeaderMap,
    /// Text is sent as it is, and anything else as JSON.
    pub body: Value,
    /// No token is verified in a test.
    pub claims: Value,
}

impl TestRequest {
    pub fn for_flow(&self, flow: &FlowFile) -> Result<RequestHeaders, InputError> {
        let mut headers = self.headers.clone();
        if !matches!(self.body, Value::Null | Value::Text(_)) {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        let body = if self.body.is_null() { Vec::new().into() } else { self.body.to_bytes() };
        let mut request = flow.with_body(headers.into(), &body)?;
        request.content_mut().claims = self.claims.clone();
        Ok(request)
    }
}
