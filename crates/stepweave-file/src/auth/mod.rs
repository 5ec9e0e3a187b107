//! A service's `auth` at run time: the credentials that its calls send, and the login that keeps them fresh.
//!
//! Credentials are never the value of a step, so no journal or report can hold them.

mod credentials;
mod login;

pub(crate) use self::credentials::{Credentials, basic_header};
pub(crate) use self::login::{Grant, Login, LoginError, lifetime};
