//! Loads stepweave flow files: YAML with HTTP steps and CEL expressions, run by the [`stepweave`] engine.
//!
//! ```
//! use serde_json::json;
//! use stepweave_file::Loader;
//!
//! const QUOTE: &str = "
//! input:
//!   sku: string
//!   quantity: {type: integer, default: 1}
//! steps:
//!   price:
//!     call: price_of
//!     with: ${input.sku}
//!     timeout: 200ms
//! output: ${input.quantity * steps.price}
//! ";
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut loader = Loader::new().function("price_of", async |_cx, sku: String| Ok(sku.len() * 100));
//! let quote = loader.load_text("quote.yaml", QUOTE)?;
//!
//! let run = quote.run(&json!({"sku": "A1", "quantity": 3}))?.await;
//! assert_eq!(run.into_result()?.parse::<u32>()?, 600);
//! # Ok(())
//! # }
//! ```
//!
//! The manual describes the files themselves.

// The layers, from the bottom up. A module imports only from the layers below its own.
//  1. `limits`, `descriptors`, `memory`, `digest`, `json`, `headers`, `key_text`, `signals`
//  2. `source`, `failure`, `mask`, `schedule`
//  3. `problem`, `auth`, and over that `scope`: what expressions see in a run, and then `offload`: where they run
//  4. `yaml`: text to a tree with spans
//  5. `reader`: typed settings out of that tree
//  6. `connector`: the seam for kinds of call
//  7. `protocols`: the connectors, such as HTTP, and their registry
//  8. `syntax`: a file's definition, and then `request`: a caller's body and token
//  9. `file`, `schema`
// 10. `compile`: definitions to the engine's flows
// 11. `loader`, `review`, `testing`
// 12. `stored`: what a store needs
// 13. `serving`: what a server needs
// 14. `unstable`: the seams for the other crates
mod auth;
mod compile;
mod connector;
mod descriptors;
mod digest;
mod failure;
mod file;
mod headers;
mod json;
mod key_text;
mod limits;
mod loader;
mod mask;
mod memory;
mod offload;
mod problem;
mod protocols;
mod reader;
mod request;
mod review;
mod schedule;
mod schema;
mod scope;
mod serving;
mod signals;
mod source;
mod stored;
mod syntax;
mod testing;
pub mod unstable;
mod yaml;

pub use crate::failure::Failure;
pub use crate::file::FlowFile;
pub use crate::headers::RequestHeaders;
pub use crate::json::Json;
pub use crate::limits::Limits;
pub use crate::loader::Loader;
pub use crate::problem::LoadError;
pub use crate::request::TokenError;
pub use crate::syntax::InputError;
