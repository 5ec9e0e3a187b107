//! The binary, as a user runs it.

mod batch;
mod demo;
mod https;
mod others_programs;
mod run;
mod support;
mod tools;
