//! The protocols that a flow file can speak. Each has a folder, which implements the seam in `connector/`.

mod http;
#[cfg(test)]
mod tests;

pub(crate) use self::http::{Client, Clients, OAuth2Client, OAuth2Settings};
use crate::connector::Registration;

/// Every connector, in the order in which messages and the JSON Schema list their keys.
pub(crate) const CONNECTORS: &[Registration] = &[
    Registration::of::<http::HttpCall>(),
    #[cfg(test)]
    Registration::of::<tests::QueueCall>(),
];
