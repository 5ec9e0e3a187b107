//! The ways in which a secret may be written once a step or a backend has handled it.

use stepweave_expr::percent_encode;

pub(super) const BASE64_DIGITS: &[u8; 64] =
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

#[derive(Debug, Clone, Copy)]
pub(super) enum Spelling {
    Plain,
    /// The inside of a JSON string.
    Json,
    /// JSON with `\/` for each slash, as PHP writes it.
    JsonEscapedSlashes,
    /// JSON with `&`, `<` and `>` escaped, as Go writes it.
    JsonHtmlSafe,
    PercentEncoded,
    /// Percent-encoded, with `+` for each space.
    FormEncoded,
    Lowercase,
    Uppercase,
    /// The base64 digits that the secret alone determines, when it is encoded as part of a longer text. They depend on
    /// how many of its bits share a digit with the text before it.
    Base64 {
        skipped_bits: usize,
    },
}

impl Spelling {
    /// The spellings that get stand-ins in stored JSON. A stand-in holds an index into this list, so the order is a
    /// stored format. `Plain` is for bytes, which are searched as they are.
    pub const STORED: [Self; 5] =
        [Self::Json, Self::JsonEscapedSlashes, Self::JsonHtmlSafe, Self::PercentEncoded, Self::Plain];

    /// The spellings in which every secret is masked.
    pub const MASKED: [Self; 5] =
        [Self::Plain, Self::Json, Self::JsonEscapedSlashes, Self::PercentEncoded, Self::FormEncoded];

    /// The further spellings in which a secret is masked if it is too long to occur by chance.
    pub const MASKED_IF_DISTINCT: [Self; 3] = [Self::JsonHtmlSafe, Self::Lowercase, Self::Uppercase];

    /// The base64 of any text that holds a secret contains one of these.
    pub const BASE64: [Self; 3] = [
        Self::Base64 { skipped_bits: 0 },
        Self::Base64 { skipped_bits: 2 },
        Self::Base64 { skipped_bits: 4 },
    ];

    pub fn spell(self, secret: &str) -> String {
        match self {
            Self::Plain => secret.into(),
            Self::Json => {
                let quoted = serde_json::Value::from(secret).to_string();
                quoted[1..quoted.len() - 1].into()
            }
            Self::JsonEscapedSlashes => Self::Json.spell(secret).replace('/', "\\/"),
            Self::JsonHtmlSafe => Self::Json
                .spell(secret)
                .replace('&', "\\u0026")
                .replace('<', "\\u003c")
                .replace('>', "\\u003e"),
            Self::PercentEncoded => percent_encode(secret).to_string(),
            Self::FormEncoded => Self::PercentEncoded.spell(secret).replace("%20", "+"),
            Self::Lowercase => secret.to_ascii_lowercase(),
            Self::Uppercase => secret.to_ascii_uppercase(),
            Self::Base64 { skipped_bits } => whole_base64_digits(secret.as_bytes(), skipped_bits),
        }
    }
}

/// Encodes the bits of `bytes` from `first_bit` on, and leaves out a last digit that they do not fill.
fn whole_base64_digits(bytes: &[u8], first_bit: usize) -> String {
    let bit = |at: usize| usize::from((bytes[at / 8] >> (7 - at % 8)) & 1);
    let mut digits = String::new();
    let mut start = first_bit;
    while start + 6 <= bytes.len() * 8 {
        let digit = (start..start + 6).fold(0, |digit, at| (digit << 1) | bit(at));
        digits.push(BASE64_DIGITS[digit].into());
        start += 6;
    }
    digits
}
