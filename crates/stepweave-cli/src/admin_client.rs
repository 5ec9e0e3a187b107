//! Sends requests to a server's admin address, and turns its refusals into the command's errors.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepweave_server::unstable::command::NO_SUCH_ROUTE;

use crate::env;
use crate::exit::CommandError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct AdminClient {
    client: Client,
    url: Url,
}

impl AdminClient {
    pub fn new(address: &str) -> Result<Self, CommandError> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}/", address.trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
        let mut url =
            url.ok_or_else(|| CommandError::refused("--admin takes HOST:PORT, or a URL without a password"))?;
        let ip = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
        // In a server's own environment, STEPWEAVE_ADMIN is the address that it listens on, which may be 0.0.0.0.
        if ip.is_some_and(|ip| ip.is_unspecified()) {
            url.set_host(Some("localhost")).map_err(CommandError::refused)?;
        }
        let is_local = url.host_str() == Some("localhost") || ip.is_some_and(|ip| ip.is_loopback());
        let mut builder = Client::builder().redirect(Policy::none()).timeout(REQUEST_TIMEOUT);
        if is_local {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(CommandError::refused)?;
        Ok(Self { client, url })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        match env::token("STEPWEAVE_ADMIN_TOKEN") {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    /// Returns the body of a success.
    pub async fn send(&self, request: RequestBuilder) -> Result<String, CommandError> {
        self.response(request).await?.text().await.map_err(|error| self.unanswered(&error))
    }

    /// Returns a success, whose body is still to be read.
    pub async fn response(&self, request: RequestBuilder) -> Result<Response, CommandError> {
        #[derive(Deserialize)]
        struct Problem {
            detail: String,
        }

        let response = request.send().await.map_err(|error| self.unanswered(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = response.text().await.map_err(|error| self.unanswered(&error))?;
        match status {
            StatusCode::UNAUTHORIZED => {
                Err(CommandError::refused("STEPWEAVE_ADMIN_TOKEN is missing or wrong"))
            }
            _ => match self.parse::<Problem>(&text)?.detail {
                detail if detail == NO_SUCH_ROUTE => Err(self.not_an_admin_address()),
                detail if status.is_client_error() => Err(CommandError::refused(detail)),
                detail => Err(CommandError::failed(detail)),
            },
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, CommandError> {
        serde_json::from_str(text).map_err(|_| self.not_an_admin_address())
    }

    fn unanswered(&self, error: &(dyn Error + 'static)) -> CommandError {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        CommandError::failed(format!("no server answers at {}: {}", self.url, cause.unwrap_or(error)))
    }

    fn not_an_admin_address(&self) -> CommandError {
        CommandError::refused(format!("{} does not answer as a stepweave server's admin address", self.url))
    }
}
