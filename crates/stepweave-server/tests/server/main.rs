//! The server, as its callers and operators see it.

mod access;
mod admission;
mod answers;
mod bodies;
mod corners;
mod dashboard;
mod exposure;
mod jwt;
mod keys;
mod operators;
mod origins;
mod reload;
mod routes;
mod run_ids;
mod schedules;
mod start_and_stop;
mod store_file;
mod stored;
mod support;
mod waiting;
