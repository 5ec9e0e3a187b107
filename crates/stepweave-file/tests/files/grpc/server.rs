//! A server that speaks raw HTTP/2, so that tests see the very bytes sent and can answer with any.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, Request, Response};
use stepweave::Run;
use stepweave_file::{Json, Loader};
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::{PROTO, with_service};

type Pairs = Vec<(&'static str, String)>;

#[derive(Clone)]
pub enum Answer {
    Echo,
    Reply {
        headers: Pairs,
        body: Vec<u8>,
        trailers: Pairs,
    },
    /// A reply that is only a head, with this HTTP status.
    Head(u16, Pairs),
    Reset(Reason),
    /// The server waits for the caller to cancel.
    Hang,
}

pub fn status(code: u8) -> Answer {
    Answer::Head(200, vec![("grpc-status", code.to_string())])
}

pub fn ok(body: Vec<u8>) -> Answer {
    Answer::Reply { headers: Vec::new(), body, trailers: vec![("grpc-status", "0".into())] }
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

#[derive(Clone)]
pub struct Server {
    pub url: String,
    pub cancelled: Arc<Notify>,
    answers: Vec<Answer>,
    requests: Arc<Mutex<Vec<Request<Vec<u8>>>>>,
}

impl Server {
    /// Gives each answer in turn, and repeats the last.
    pub async fn start(answers: &[Answer]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let server =
            Self { url, cancelled: Arc::default(), answers: answers.to_vec(), requests: Arc::default() };
        let serving = server.clone();
        tokio::spawn(async move {
            loop {
                let (stream, server) = (listener.accept().await.unwrap().0, serving.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let mut connection = h2::server::handshake(stream).await.unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(server.clone().answer(request, respond));
                    }
                });
            }
        });
        server
    }

    pub fn loader(&self) -> Loader {
        crate::loader().env("URL", &self.url)
    }

    pub async fn result(&self, flow: &str, input: &str) -> String {
        crate::result(&run(self.loader(), flow, input).await)
    }

    pub fn requests(&self) -> Vec<Request<Vec<u8>>> {
        self.requests.lock().unwrap().clone()
    }

    async fn answer(
        self,
        request: Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) -> Result<(), h2::Error> {
        let (head, mut upload) = request.into_parts();
        let mut body = Vec::new();
        while let Some(chunk) = upload.data().await.transpose()? {
            upload.flow_control().release_capacity(chunk.len())?;
            body.extend(chunk);
        }
        let earlier = {
            let mut requests = self.requests.lock().unwrap();
            requests.push(Request::from_parts(head, body.clone()));
            requests.len() - 1
        };
        let answer = match &self.answers[earlier.min(self.answers.len() - 1)] {
            Answer::Echo => ok(body),
            other => other.clone(),
        };
        match answer {
            Answer::Reply { headers, body, trailers } => {
                let mut stream = respond.send_response(response(200, &headers), false)?;
                stream.send_data(body.into(), false)?;
                stream.send_trailers(header_map(&trailers))?;
            }
            Answer::Head(status, headers) => drop(respond.send_response(response(status, &headers), true)?),
            Answer::Reset(reason) => respond.send_reset(reason),
            Answer::Hang | Answer::Echo => {
                if std::future::poll_fn(|cx| respond.poll_reset(cx)).await? == Reason::CANCEL {
                    self.cancelled.notify_one();
                }
            }
        }
        Ok(())
    }
}

pub async fn run(mut loader: Loader, flow: &str, input: &str) -> Run<Json> {
    let folder = crate::folder(&[("flow.yaml", &with_service(flow)), ("kinds.proto", PROTO)]);
    loader.load(folder.path().join("flow.yaml")).unwrap().run(&input.parse::<Json>().unwrap()).unwrap().await
}

fn header_map(pairs: &Pairs) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn response(status: u16, headers: &Pairs) -> Response<()> {
    let mut response = Response::builder().status(status).body(()).unwrap();
    *response.headers_mut() = header_map(headers);
    response
}
