//! One exchange on one connection, and whether the server can have processed a request that failed.
//!
//! HTTP/2 goes through `h2` itself. Hyper's wrapper of it loses, for a stream that was waiting to open, whether
//! it lay above a GOAWAY's last stream id.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::stream;
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE, USER_AGENT,
};
use http::uri::{Authority, InvalidUri, PathAndQuery, Scheme};
use http::{HeaderName, HeaderValue, Method, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{TrySendError, http1};
use hyper::rt::{Read, Write};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use stepweave::unstable::memory::{Account, Reservation};

use crate::connector::TransportError;
use crate::descriptors::{self, Descriptor, Share};
use crate::json::Head;
use crate::protocols::http::compression::ACCEPTED_ENCODINGS;
use crate::protocols::http::reply::{HttpReply, Intake, receive, root_cause};
use crate::protocols::http::request::HttpRequest;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("stepweave/", env!("CARGO_PKG_VERSION")));
pub(super) const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// HTTP/2's own window, of 64 KiB, would slow a large reply down. But a reply that waits for memory fills its window, so
/// that is at most this fraction of the budget.
const BUDGET_PER_WINDOW: usize = 2048;
const MIN_STREAM_WINDOW: usize = 64 << 10;
const MAX_STREAM_WINDOW: usize = 2 << 20;
/// This is the most that the protocol allows, so that streams that wait for memory hold up no other.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// The most that an HTTP/1 connection reads at once, which is also the longest head. An idle connection keeps it.
const READ_BUFFER: usize = 128 << 10;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// How many headers an HTTP/1 reply may have.
const MAX_HEADERS: usize = 1000;
/// The limit on streams until the server gives its own. RFC 9113 advises servers to allow at least this.
const INITIAL_STREAMS: usize = 100;

const NO_HTTP2: &str = "the server did not answer in HTTP/2; check its port, and whether it needs `grpcs://`";

pub(super) type Http1Sender = http1::SendRequest<Full<Bytes>>;

/// How requests name their origin.
pub(super) struct Target {
    pub scheme: Scheme,
    pub authority: Authority,
    pub host: HeaderValue,
    /// The proxy that plain HTTP is sent to.
    pub forwarding_proxy: Option<Intercept>,
    /// Whether requests are gRPC's, which always use HTTP/2, and whose replies end in trailers.
    pub is_grpc: bool,
}

impl Target {
    fn absolute(&self, path: &PathAndQuery) -> Uri {
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        uri.path_and_query(path.clone()).build().expect("every part is given, and has been parsed")
    }
}

/// A request with what each send of it needs.
pub(super) struct Message<'a> {
    request: &'a HttpRequest,
    path: PathAndQuery,
    body: Bytes,
}

impl<'a> Message<'a> {
    pub fn new(request: &'a HttpRequest) -> Result<Self, InvalidUri> {
        let body = request.body.as_ref().map(|body| body.bytes.clone());
        Ok(Self { request, path: request.path_and_query().parse()?, body: body.unwrap_or_default() })
    }

    /// Copies the request for one send, and adds the headers that concern only its delivery.
    fn to_request<B>(&self, uri: Uri, body: B) -> http::Request<B> {
        let mut headers = self.request.headers.clone();
        // A bodiless write still says `Content-Length: 0`, without which some servers refuse it.
        if !self.body.is_empty() || matches!(self.request.method, Method::POST | Method::PUT | Method::PATCH)
        {
            headers.insert(CONTENT_LENGTH, self.body.len().into());
        }
        headers.entry(USER_AGENT).or_insert(AGENT);
        headers.entry(ACCEPT_ENCODING).or_insert(ACCEPTED_ENCODINGS);
        if let Some(credentials) = self.request.basic_credentials() {
            headers.entry(AUTHORIZATION).or_insert(credentials);
        }
        let mut request = http::Request::new(body);
        *request.method_mut() = self.request.method.clone();
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        request
    }
}

/// Why no connection could be opened.
#[derive(Debug)]
pub(super) enum ConnectError {
    /// Only the root cause is kept, since the layers above that say little.
    Failed(String),
    NoDescriptor,
}

impl ConnectError {
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let cause = root_cause(&*error.into());
        if descriptors::explains(&cause) { Self::NoDescriptor } else { Self::Failed(cause) }
    }
}

impl From<ConnectError> for TransportError {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Failed(cause) => Self::Unreachable(cause),
            ConnectError::NoDescriptor => Self::Rejected(descriptors::shortage()),
        }
    }
}

/// What a new connection is given.
pub(super) struct Grant {
    descriptor: Descriptor,
    share: Share,
    stream_window: usize,
}

impl Grant {
    pub fn new(descriptor: Descriptor, share: Share, account: &Account) -> Self {
        let window = account.budget().limit() / BUDGET_PER_WINDOW;
        Self { descriptor, share, stream_window: window.clamp(MIN_STREAM_WINDOW, MAX_STREAM_WINDOW) }
    }

    /// Runs the task that owns the socket. Its errors also reach the requests that they concern, so its result is not
    /// needed.
    fn spawn(self, driver: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(async move {
            driver.await;
            drop((self.descriptor, self.share));
        });
    }
}

/// Why no reply began.
pub(super) enum SendError {
    /// The request was never written, or the server says that it did nothing with it.
    NotProcessed(String),
    /// The connection ended, and the request may have been processed.
    Closed(String),
    /// Anything else, such as a reply that is not HTTP. The request may have been processed.
    Failed(String),
}

pub(super) struct Connection {
    pub sender: Sender,
    /// Whether the connection was open before this request asked for one.
    pub is_reused: bool,
}

pub(super) enum Sender {
    Http1(Http1Sender),
    Http2(Http2Sender),
}

/// A handle to a connection that requests share. The connection closes when its last handle is dropped.
#[derive(Clone)]
pub(super) struct Http2Sender {
    requests: h2::client::SendRequest<Bytes>,
    handles: Arc<()>,
    stream_window: usize,
}

impl Connection {
    pub async fn http1(
        stream: impl Read + Write + Unpin + Send + 'static,
        grant: Grant,
    ) -> Result<Self, ConnectError> {
        let handshake = http1::Builder::new()
            .max_headers(MAX_HEADERS)
            .max_buf_size(READ_BUFFER)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(stream);
        let (sender, driver) = handshake.await.map_err(ConnectError::new)?;
        grant.spawn(driver);
        Ok(Self { sender: Sender::Http1(sender), is_reused: false })
    }

    /// Unless TLS has negotiated HTTP/2, the server must first answer a ping. A write to a port that speaks something
    /// else then fails for certain.
    pub async fn http2(
        stream: impl Read + Write + Unpin + Send + 'static,
        is_negotiated: bool,
        grant: Grant,
    ) -> Result<Self, ConnectError> {
        let stream_window = grant.stream_window;
        let handshake = h2::client::Builder::new()
            .initial_window_size(stream_window as u32)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(INITIAL_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(TokioIo::new(stream));
        let (requests, mut driver) = handshake.await.map_err(ConnectError::new)?;
        let pings = if is_negotiated { None } else { driver.ping_pong() };
        grant.spawn(driver);
        if let Some(mut pings) = pings {
            pings.ping(h2::Ping::opaque()).await.map_err(|_| ConnectError::new(NO_HTTP2))?;
        }
        Ok(Self {
            sender: Sender::Http2(Http2Sender { requests, handles: Arc::default(), stream_window }),
            is_reused: false,
        })
    }

    /// Dropping the future closes an HTTP/1 connection, and resets an HTTP/2 stream.
    pub async fn exchange(
        &mut self,
        message: &Message<'_>,
        target: &Target,
        intake: &Intake<'_>,
        spare: &mut Option<Reservation>,
    ) -> Result<HttpReply, SendError> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                let sending = sender.try_send_request(http1_request(message, target));
                let (head, body) = split(sending.await.map_err(classify_http1)?);
                Ok(receive(head, body.into_data_stream(), intake, spare, 0).await)
            }
            Sender::Http2(sender) => Box::pin(sender.exchange(message, target, intake, spare)).await,
        }
    }
}

fn split<B>(reply: http::Response<B>) -> (Head, B) {
    let (parts, body) = reply.into_parts();
    (Head::new(parts.status.as_u16(), parts.headers), body)
}

fn http1_request(message: &Message<'_>, target: &Target) -> http::Request<Full<Bytes>> {
    let proxy = target.forwarding_proxy.as_ref();
    let uri = if proxy.is_some() { target.absolute(&message.path) } else { message.path.clone().into() };
    let mut request = message.to_request(uri, Full::new(message.body.clone()));
    request.headers_mut().entry(HOST).or_insert_with(|| target.host.clone());
    if let Some(credentials) = proxy.and_then(Intercept::basic_auth) {
        request.headers_mut().entry(PROXY_AUTHORIZATION).or_insert_with(|| credentials.clone());
    }
    request
}

fn classify_http1(failure: TrySendError<http::Request<Full<Bytes>>>) -> SendError {
    let error = failure.error();
    let cause = root_cause(error);
    // Hyper hands back a request of which it has written nothing.
    if failure.message().is_some() {
        SendError::NotProcessed(cause)
    } else if error.is_incomplete_message() || error.source().is_some_and(<dyn Error>::is::<io::Error>) {
        SendError::Closed(cause)
    } else {
        SendError::Failed(cause)
    }
}

impl Http2Sender {
    /// False once the server has sent GOAWAY, or the connection has broken.
    pub fn is_open(&mut self) -> bool {
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        !matches!(self.requests.poll_ready(&mut cx), Poll::Ready(Err(_)))
    }

    /// Whether a request holds another handle to the connection.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.handles) > 1
    }

    pub fn is_same_connection(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.handles, &other.handles)
    }

    async fn exchange(
        &mut self,
        message: &Message<'_>,
        target: &Target,
        intake: &Intake<'_>,
        spare: &mut Option<Reservation>,
    ) -> Result<HttpReply, SendError> {
        let mut request = message.to_request(target.absolute(&message.path), ());
        // HTTP/2 forbids the headers that concern a single connection.
        let proxy_connection = HeaderName::from_static("proxy-connection");
        for name in [CONNECTION, KEEP_ALIVE, proxy_connection, TE, TRANSFER_ENCODING, UPGRADE] {
            request.headers_mut().remove(name);
        }
        if target.is_grpc {
            request.headers_mut().remove(ACCEPT_ENCODING);
            request.headers_mut().remove(CONTENT_LENGTH);
            request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        }
        let unsent = |error: h2::Error| SendError::NotProcessed(error.to_string());
        std::future::poll_fn(|cx| self.requests.poll_ready(cx)).await.map_err(unsent)?;
        let (reply, mut upload) =
            self.requests.send_request(request, message.body.is_empty()).map_err(unsent)?;
        if !message.body.is_empty() {
            // This fails only if the stream has ended already, and then the reply says why.
            let _ = upload.send_data(message.body.clone(), true);
        }
        let (head, mut body) = split(reply.await.map_err(classify_http2)?);
        let chunks = stream::poll_fn(|cx| {
            let chunk = ready!(body.poll_data(cx));
            if let Some(Ok(chunk)) = &chunk {
                // This too fails only if the stream has ended, which the next poll reports.
                let _ = body.flow_control().release_capacity(chunk.len());
            }
            Poll::Ready(chunk)
        });
        let mut reply = receive(head, chunks, intake, spare, self.stream_window).await;
        if target.is_grpc && reply.body.is_ok() {
            match body.trailers().await {
                Ok(trailers) => {
                    for (name, value) in trailers.iter().flatten() {
                        reply.head.headers.append(name, value.clone());
                    }
                }
                Err(error) => reply.body = Err(TransportError::Lost(root_cause(&error))),
            }
        }
        Ok(reply)
    }
}

/// RFC 9113, section 8.7, gives the two ways in which a server says that it has not processed a request. `h2` fails
/// a stream with the server's GOAWAY only if the stream is above that frame's last stream id.
fn classify_http2(error: h2::Error) -> SendError {
    let cause = error.to_string();
    if error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)) {
        SendError::NotProcessed(cause)
    } else if error.is_io() {
        SendError::Closed(cause)
    } else {
        SendError::Failed(cause)
    }
}
