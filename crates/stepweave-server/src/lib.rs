//! Serves a folder of flow files over HTTP, as `stepweave serve` does. Use this crate when the files `call`
//! Rust functions of your own.
//!
//! ```
//! use std::time::Duration;
//! use stepweave_durable::Store;
//! use stepweave_file::Loader;
//! use stepweave_server::Server;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let home = tempfile::tempdir()?;
//! # let (folder, store) = (home.path(), home.path().join("runs.db"));
//! # std::fs::write(folder.join("quote.yaml"), "{steps: {a: {call: price_of, with: pot}}, output: '${steps.a}'}")?;
//! let loader = Loader::new().function("price_of", async |_cx, sku: String| Ok(sku.len() * 100));
//! let server = Server::builder(folder, Store::sqlite(store))
//!     .loader(loader)
//!     .listen("127.0.0.1:0")
//!     .admin("127.0.0.1:0")
//!     .start()
//!     .await?;
//! println!("serving at {}", server.address());
//! // Wait for a signal here.
//! server.shutdown(Duration::from_secs(25)).await;
//! # Ok(())
//! # }
//! ```
//!
//! The manual describes the server's routes and responses.

// Layers, from the bottom up. A module imports only modules that are listed before it.
//
// - `activity`, `admission`, `catalog`, `origins`, `problem`, `token`: independent parts
// - `connection`, then `open_connections`, then `listener`: HTTP connections, for any router
// - `state`, then `extract`: what the handlers share, and how they get it
// - `operations`: finding stored runs and acting on them, for operators
// - `schedules`: starts the runs of flows that have a `schedule`
// - `flow_api` and `dashboard`, then `admin`: the handlers of the two addresses
// - `error`, then `server`: starting and stopping
// - `unstable`: the seam for the command
mod activity;
mod admin;
mod admission;
mod catalog;
mod connection;
mod dashboard;
mod error;
mod extract;
mod flow_api;
mod listener;
mod open_connections;
mod operations;
mod origins;
mod problem;
mod schedules;
mod server;
mod state;
mod token;
pub mod unstable;

pub use crate::error::ServerError;
pub use crate::server::{Server, ServerBuilder};
