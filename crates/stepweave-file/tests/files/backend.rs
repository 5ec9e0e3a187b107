//! A backend that speaks raw HTTP, so that tests see the very bytes sent and can answer with any.

use std::sync::{Arc, Mutex};

use stepweave::Run;
use stepweave_file::{Json, Loader};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Request {
    /// Such as `GET /a?b=1`.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub bytes: Vec<u8>,
    /// The bytes as UTF-8, with U+FFFD for those that are not.
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|header| header.0 == name).map(|header| &*header.1).collect()
    }
}

/// An empty reply is never sent: the backend waits for the caller to close.
pub const HANG: Vec<u8> = Vec::new();

pub fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let headers: String = headers.lines().map(|line| format!("{line}\r\n")).collect();
    [
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n")
            .as_bytes(),
        body.as_ref(),
    ]
    .concat()
}

pub fn json(status: u16, body: &str) -> Vec<u8> {
    reply(status, "content-type: application/json", body)
}

#[derive(Clone)]
pub struct Backend {
    pub url: String,
    pub closed_by_caller: Arc<Notify>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Backend {
    pub async fn start(answer: impl Fn(&Request) -> Vec<u8> + Clone + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let backend = Self { url, closed_by_caller: Arc::default(), requests: Arc::default() };
        let serving = backend.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(serving.clone().serve(listener.accept().await.unwrap().0, answer.clone()));
            }
        });
        backend
    }

    pub async fn always(reply: Vec<u8>) -> Self {
        Self::start(move |_| reply.clone()).await
    }

    pub fn loader(&self) -> Loader {
        crate::loader().env("URL", &self.url)
    }

    pub async fn run(&self, flow: &str, input: &str) -> Run<Json> {
        crate::run_with(self.loader(), flow, input).await
    }

    /// With `URL` in place of its own.
    pub async fn result(&self, flow: &str, input: &str) -> String {
        crate::result(&self.run(flow, input).await).replace(&self.url, "URL")
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }

    async fn serve(self, stream: TcpStream, answer: impl Fn(&Request) -> Vec<u8>) -> std::io::Result<()> {
        let mut lines = BufReader::new(stream).lines();
        let line = lines.next_line().await?.unwrap_or_default().replace(" HTTP/1.1", "");
        let mut request = Request { line, headers: Vec::new(), bytes: Vec::new(), body: String::new() };
        while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
            request.headers.push((name.into(), value.into()));
        }
        let mut stream = lines.into_inner();
        let length = request.header("content-length").first().map_or(0, |length| length.parse().unwrap());
        (&mut stream).take(length).read_to_end(&mut request.bytes).await?;
        request.body = String::from_utf8_lossy(&request.bytes).into();
        let reply = answer(&request);
        self.requests.lock().unwrap().push(request);
        if reply.is_empty() {
            stream.read_u8().await.unwrap_err();
            self.closed_by_caller.notify_one();
        }
        stream.write_all(&reply).await
    }
}
