//! Keeps secrets out of what people read and out of what is stored, even when a backend echoes them.
//!
//! A secret is searched for in each of its [spellings](spelling::Spelling) by one [`Matcher`], and
//! is then replaced in one of two ways:
//!
//! - In an error, a [`Masker`] writes `***`. That loses the secret, so it can afford to mask too much.
//! - In stored JSON, [`Secrets::conceal_value`] writes a stand-in that names the variable, and [`Secrets::reveal`] puts the
//!   value back. Stored data must not change when a variable does, so only credentials get stand-ins.
//!
//! This module deals in texts and values only. It is up to each connector to say which of its texts are credentials.

mod credentials;
mod in_bytes;
mod masker;
mod matcher;
mod spelling;
mod stand_in;
mod unescape;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use self::credentials::is_word_credential;
pub(crate) use self::credentials::{is_credential_field, is_credential_variable, words};
pub(crate) use self::masker::{MASK, Masker};
use self::matcher::Matcher;
pub use self::stand_in::VariableChanged;
pub(crate) use self::stand_in::{Rotated, has_stand_ins, reveal_or_mask};

/// The secrets in the `env` of a loaded file.
#[derive(Default)]
pub(crate) struct Secrets {
    /// Masks every value of `env`. It is for what people read.
    pub masker: Masker,
    /// Masks only credentials and passwords. It is for an error's body as expressions see it.
    pub credential_masker: Masker,
    variables: BTreeMap<Arc<str>, EnvVariable>,
    /// The credentials that are ordinary words, which data may hold by chance.
    word_credentials: Vec<Arc<str>>,
    /// The stand-in for each spelling of each credential. These two are built when a run is first stored.
    stand_ins: OnceLock<Matcher<String>>,
    stand_ins_with_words: OnceLock<Matcher<String>>,
}

struct EnvVariable {
    /// The value without the whitespace around it.
    value: String,
    /// Whether the whole value is a credential. Any other variable may still hold a password, as a database's URL does.
    is_credential: bool,
}

impl Secrets {
    pub fn add_variable(&mut self, name: &Arc<str>, value: &str, is_credential: bool) {
        self.masker.add_env(value);
        if is_credential {
            self.credential_masker.add_env(value);
        } else {
            self.credential_masker.add_passwords_in(value);
        }
        let value = value.trim();
        if is_credential && is_word_credential(value) {
            self.word_credentials.push(Arc::clone(name));
        }
        self.variables.insert(Arc::clone(name), EnvVariable { value: value.into(), is_credential });
    }

    /// The variables that only [`conceal_with_words`](Self::conceal_with_words) conceals.
    pub fn word_credentials(&self) -> &[Arc<str>] {
        &self.word_credentials
    }
}
