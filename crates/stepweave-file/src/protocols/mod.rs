//! The protocols that a flow file can speak. Each has a folder, which implements the seam in `connector/`.

#[cfg(feature = "grpc")]
mod grpc;
mod http;
mod sql;
#[cfg(test)]
mod tests;

pub(crate) use self::http::{Client, Clients, OAuth2Client, OAuth2Settings};
pub use self::sql::finish_cancellations;
use crate::connector::Registration;

/// Every connector, in the order in which messages and the JSON Schema list their keys.
pub(crate) const CONNECTORS: &[Registration] = &[
    Registration::of::<http::HttpCall>(),
    Registration::of::<sql::SqlCall>(),
    #[cfg(feature = "grpc")]
    Registration::of::<grpc::GrpcCall>(),
    #[cfg(test)]
    Registration::of::<tests::QueueCall>(),
];
