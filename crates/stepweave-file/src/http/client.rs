//! The HTTP clients that all of a loader's flows share.

use std::collections::HashMap;

use reqwest::Client;
use url::{Host, Url};

use super::reply::root_cause;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    /// No proxy can reach our own machine, whatever `HTTP_PROXY` says.
    loopback: bool,
    /// Only these read the machine's certificates, which takes time, and which a small image may lack.
    tls: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Clients(HashMap<Kind, Client>);

impl Clients {
    pub fn for_origin(&mut self, url: &Url) -> Result<Client, String> {
        let loopback = match url.host() {
            Some(Host::Domain(domain)) => domain == "localhost" || domain.ends_with(".localhost"),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let kind = Kind { loopback, tls: url.scheme() == "https" };
        if let Some(client) = self.0.get(&kind) {
            return Ok(client.clone());
        }
        let client = build(kind).map_err(|error| {
            format!("cannot set up {}: {}", url.scheme().to_uppercase(), root_cause(&error))
        })?;
        Ok(self.0.entry(kind).or_insert(client).clone())
    }
}

fn build(kind: Kind) -> reqwest::Result<Client> {
    let mut client = Client::builder()
        .user_agent(concat!("stepweave/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry keys and bodies to an origin that the file never named.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    client = if kind.loopback { client.no_proxy() } else { client };
    if kind.tls { client } else { client.tls_certs_only([]) }.build()
}
