//! The binary, as a user runs it.

mod batch;
mod demo;
mod https;
mod logs;
mod metrics;
mod others_programs;
mod page;
mod run;
#[cfg(feature = "otlp")]
mod secrets;
mod show;
mod support;
mod tools;
#[cfg(feature = "otlp")]
mod traces;
