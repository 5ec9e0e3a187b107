//! The dashboard, in a browser.

mod access;
mod actions;
mod demo;
mod figures;
mod finding;
mod live;
mod phone;
mod progress;
mod shop;
#[cfg(feature = "temporal")]
mod temporal;
