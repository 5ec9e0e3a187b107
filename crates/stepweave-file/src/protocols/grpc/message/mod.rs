//! Converts between values and protobuf messages.
//!
//! This is protobuf's JSON mapping, but for three things: fields keep the proto's own names, 64-bit integers are
//! numbers, and bytes are bytes. `check` applies the same rules to a file's text.

mod check;
mod count;
mod decode;
mod encode;
mod mismatch;
mod well_known;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

pub(super) use self::check::{check_body, unknown_field};
pub(super) use self::decode::{decode, to_value};
pub(super) use self::encode::from_value;

/// Reads base64 in either alphabet, with or without padding.
pub(super) fn decode_base64(text: &[u8]) -> Option<Vec<u8>> {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    static ENGINES: [GeneralPurpose; 2] =
        [GeneralPurpose::new(&STANDARD, CONFIG), GeneralPurpose::new(&URL_SAFE, CONFIG)];
    ENGINES.iter().find_map(|engine| engine.decode(text).ok())
}
