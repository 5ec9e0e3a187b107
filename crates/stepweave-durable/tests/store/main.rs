//! Durable runs, as their users see them.

mod shop;
mod support;

// What any kind of store must do. These open theirs only through `support::Place`.
mod keys;
mod limits;
mod recovery;
mod runs;
mod stuck;
mod undo;

// What the SQLite file must do.
mod cuts;
mod disk;
mod full_disk;
mod refusals;
mod saved;
mod secrets;
