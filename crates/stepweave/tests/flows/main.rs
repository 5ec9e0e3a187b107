//! What a flow promises, checked on the paused clock.

mod branches;
mod building;
mod busy;
mod cache;
mod commit;
mod context;
mod errors;
mod failure;
mod fan_out;
mod graph;
mod loops;
mod nesting;
mod progress;
mod report;
mod support;
mod time;
mod undo;
mod waits;
mod writes;
