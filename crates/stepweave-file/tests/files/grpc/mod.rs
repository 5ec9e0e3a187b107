//! `grpc` steps, against mocks and a server of raw HTTP/2. The command's tests call a server on Python's grpcio.

mod calls;
mod checks;
mod messages;
mod mocks;
mod protos;
mod server;

const PROTO: &str = include_str!("kinds.proto");

/// A flow with the service `api`, whose proto is `kinds.proto`.
fn with_service(flow: &str) -> String {
    format!("services: {{api: {{url: '${{env.URL}}', proto: kinds.proto}}}}\n{flow}")
}
