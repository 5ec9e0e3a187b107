//! What the gRPC connector needs of the client.

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use super::dialer::{Dialer, SetupError};
use super::pool::Pool;
use super::{Client, Clients};
use crate::connector::{Attempt, Transport, TransportError};
use crate::protocols::http::body::RenderedBody;
use crate::protocols::http::reply::HttpReply;
use crate::protocols::http::request::HttpRequest;

impl Clients {
    /// A client that speaks only HTTP/2, even without TLS, and appends each reply's trailers to its headers.
    pub fn for_grpc(&mut self, url: &Url) -> Result<Client, SetupError> {
        let key = format!("grpc+{}", url.origin().ascii_serialization());
        if let Some(pool) = self.by_origin.get(&key) {
            return Ok(Client::new(pool));
        }
        let pool = Pool::new(Dialer::for_grpc(url, &mut self.certificates)?);
        Ok(Client::new(self.by_origin.entry(key).or_insert(pool)))
    }
}

impl Client {
    pub async fn post(
        &self,
        url: Url,
        headers: HeaderMap,
        body: Bytes,
        attempt: &Attempt<'_>,
    ) -> Result<HttpReply, TransportError> {
        let body = Some(RenderedBody { bytes: body, source: None });
        self.send(&HttpRequest { method: Method::POST, url, given_query: None, headers, body }, attempt).await
    }
}
