//! The binary, as a user runs it.

mod batch;
#[cfg(unix)]
mod browser;
#[cfg(unix)]
mod daemon;
#[cfg(unix)]
mod dashboard;
#[cfg(all(unix, feature = "postgres", feature = "mysql"))]
mod databases;
mod demo;
#[cfg(unix)]
mod gate;
#[cfg(all(unix, feature = "grpc"))]
mod grpc;
#[cfg(unix)]
mod guides;
mod https;
#[cfg(unix)]
mod kills;
#[cfg(unix)]
mod kills_in_a_sync;
mod kills_without_keys;
#[cfg(target_os = "linux")]
mod live_progress;
mod logs;
mod manual;
mod metrics;
#[cfg(unix)]
mod oauth2;
mod oidc;
#[cfg(unix)]
mod operators;
mod others_programs;
mod page;
#[cfg(unix)]
mod real_backends;
#[cfg(target_os = "linux")]
mod resources;
#[cfg(unix)]
mod resume;
mod run;
#[cfg(feature = "otlp")]
mod secrets;
#[cfg(unix)]
mod serve;
mod show;
#[cfg(unix)]
mod store;
mod support;
#[cfg(unix)]
mod temporal;
mod tools;
#[cfg(feature = "otlp")]
mod traces;
#[cfg(unix)]
mod waiting;
#[cfg(unix)]
mod webhook;
