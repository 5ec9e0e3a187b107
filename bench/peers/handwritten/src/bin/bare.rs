//! `examples/user-home.yaml` on hyper and its usual client, with no framework and no tree of JSON. It sends the headers that
//! `stepweave serve` sends, and has that server's allocator and scheduler.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::net::TcpListener;
use tokio::time::timeout;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
struct Account<'a> {
    #[serde(borrow)]
    amount: &'a RawValue,
}

#[derive(Deserialize)]
struct Coupons {
    count: u64,
}

#[derive(Serialize)]
struct Page<'a> {
    profile: &'a RawValue,
    balance: &'a RawValue,
    coupons: u64,
}

struct Shop {
    client: Client<HttpConnector, Full<Bytes>>,
    url: String,
}

impl Shop {
    async fn fetch(&self, path: &str, user: u64, id: &HeaderValue, millis: u64) -> Result<Bytes, Error> {
        let request = Request::get(format!("{}/{path}/{user}", self.url))
            .header(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.8"))
            .header("traceparent", format!("00-{}-{:016x}-01", id.to_str()?, rand::random::<u64>()))
            .header("x-request-id", id)
            .header(USER_AGENT, HeaderValue::from_static("stepweave/0.1.0"))
            .header(ACCEPT_ENCODING, HeaderValue::from_static("zstd,gzip,deflate,br"))
            .body(Full::default())?;
        let call = async {
            let reply = self.client.request(request).await?;
            if !reply.status().is_success() {
                return Err(format!("{path} answered {}", reply.status()).into());
            }
            Ok(reply.into_body().collect().await?.to_bytes())
        };
        timeout(Duration::from_millis(millis), call).await?
    }

    async fn coupons(&self, user: u64, id: &HeaderValue) -> Result<u64, Error> {
        let reply = self.fetch("coupons", user, id, 300).await;
        let count = reply.and_then(|reply| Ok(serde_json::from_slice::<Coupons>(&reply)?.count));
        Ok(count.inspect_err(|error| eprintln!("the coupons fell back: {error}")).unwrap_or(0))
    }

    async fn home(&self, user: u64) -> Result<Response<Full<Bytes>>, Error> {
        let id = HeaderValue::try_from(format!("{:032x}", rand::random::<u128>()))?;
        let (profile, account, coupons) = tokio::try_join!(
            self.fetch("users", user, &id, 800),
            self.fetch("accounts", user, &id, 500),
            self.coupons(user, &id)
        )?;
        let balance = serde_json::from_slice::<Account>(&account)?.amount;
        let mut body = Vec::with_capacity(profile.len() + 64);
        serde_json::to_writer(
            &mut body,
            &Page { profile: serde_json::from_slice(&profile)?, balance, coupons },
        )?;
        let response = Response::builder().header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response.header("x-request-id", id).body(body.into())?)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let user = request.uri().path().strip_prefix("/users/").and_then(|rest| rest.strip_suffix("/home"));
        Ok(match user.and_then(|user| user.parse().ok()) {
            Some(user) => self.home(user).await.unwrap_or_else(|_| empty(StatusCode::BAD_GATEWAY)),
            None => empty(StatusCode::NOT_FOUND),
        })
    }
}

fn empty(status: StatusCode) -> Response<Full<Bytes>> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let shop = &*Box::leak(Box::new(Shop { client, url: std::env::var("SHOP_URL")? }));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = service_fn(|request| shop.answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
