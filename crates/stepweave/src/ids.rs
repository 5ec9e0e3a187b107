//! The ids of a run and of the request that it serves.

use std::fmt;
use std::hash::Hasher;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use siphasher::sip128::{Hasher128, SipHasher24};

/// Identifies one run. The id is random and cannot be guessed, and it prints as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId(u128);

/// Identifies the request that a run serves, as in W3C Trace Context. It prints as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TraceId(u128);

impl RunId {
    /// Makes the idempotency key of a step. The key is a keyed hash, so a backend that sees it learns nothing of the
    /// run id.
    pub(crate) fn key_for(self, path: &str, role: u8) -> String {
        let mut hasher = SipHasher24::new_with_key(&self.0.to_le_bytes());
        hasher.write(&[role]);
        hasher.write(path.as_bytes());
        ascii(&hexadecimal::<32>(hasher.finish128().as_u128())).to_owned()
    }
}

impl TraceId {
    pub(crate) fn digits(self) -> [u8; 32] {
        hexadecimal(self.0)
    }
}

/// The last `N` digits of a number. Every call writes ids, and `{:032x}` takes several times as long.
pub(crate) fn hexadecimal<const N: usize>(number: u128) -> [u8; N] {
    let bytes = number.to_be_bytes();
    let mut digits = [0; N];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(&bytes[16 - N / 2..]) {
        *pair = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    digits
}

pub(crate) fn ascii(text: &[u8]) -> &str {
    str::from_utf8(text).expect("digits are ASCII")
}

macro_rules! hexadecimal_id {
    ($id:ident) => {
        impl $id {
            pub(crate) fn random() -> Self {
                Self(rand::random::<u128>().max(1))
            }

            /// Reads an id from its 32 hexadecimal digits. All zeros is not an id.
            pub fn parse(text: &str) -> Option<Self> {
                let well_formed = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
                u128::from_str_radix(text, 16).ok().filter(|&id| well_formed && id != 0).map(Self)
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(ascii(&hexadecimal::<32>(self.0)))
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($id))
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::parse(&String::deserialize(deserializer)?)
                    .ok_or_else(|| serde::de::Error::custom("expected an id of 32 hexadecimal digits"))
            }
        }
    };
}

/// Makes a random run id, for a run that is stored before it begins.
pub fn new_run_id() -> RunId {
    RunId::random()
}

/// Makes a random trace id, for a request that brings none.
pub fn new_trace_id() -> TraceId {
    TraceId::random()
}

hexadecimal_id!(RunId);
hexadecimal_id!(TraceId);
