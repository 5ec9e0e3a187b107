//! One public key of an issuer, read from its JWK.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, KeyOperations, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde_json::Value;

pub(super) struct Key {
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
    pub decoding: DecodingKey,
}

/// A published key that cannot check a signature.
#[derive(PartialEq)]
pub(super) struct DroppedKey {
    pub id: String,
    pub reason: DropReason,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DropReason {
    #[error("it is malformed, or of an unknown kind")]
    Unreadable,
    #[error("it is a shared secret, which proves nothing once it is published")]
    SharedSecret,
    #[error("its `use` or `key_ops` says that it is not for verifying")]
    OtherUse,
    #[error("its `alg` is not supported")]
    UnknownAlgorithm,
}

impl Key {
    pub fn from_json(json: Value) -> Result<Self, DroppedKey> {
        let id = format!("{:.100}", json["kid"].as_str().unwrap_or_default());
        Self::read(json).map_err(|reason| DroppedKey { id, reason })
    }

    fn read(mut json: Value) -> Result<Self, DropReason> {
        normalise(&mut json);
        let jwk: Jwk = serde_json::from_value(json).map_err(|_| DropReason::Unreadable)?;
        let decoding = DecodingKey::from_jwk(&jwk).map_err(|_| DropReason::Unreadable)?;
        let common = jwk.common;
        if decoding.family() == AlgorithmFamily::Hmac {
            Err(DropReason::SharedSecret)
        } else if !matches!(common.public_key_use, None | Some(PublicKeyUse::Signature))
            || common.key_operations.is_some_and(|allowed| !allowed.contains(&KeyOperations::Verify))
        {
            Err(DropReason::OtherUse)
        } else if common.key_algorithm == Some(KeyAlgorithm::UNKNOWN_ALGORITHM) {
            Err(DropReason::UnknownAlgorithm)
        } else {
            Ok(Self { id: common.key_id, algorithm: common.key_algorithm, decoding })
        }
    }

    pub fn fits(&self, header: &Header) -> bool {
        (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
            && self.decoding.family() == header.alg.family()
            && self.algorithm.is_none_or(|own| own == header.alg.into())
    }
}

/// Rewrites a JWK in the one form that the verifier reads. Issuers pad their base64, and those that use Java's
/// `BigInteger` give a number a leading zero byte, or fewer bytes than its curve has.
fn normalise(jwk: &mut Value) {
    let coordinate_length = match jwk["crv"].as_str() {
        Some("P-256" | "Ed25519") => 32,
        Some("P-384") => 48,
        _ => 0,
    };
    for (name, length) in [("n", 0), ("e", 0), ("x", coordinate_length), ("y", coordinate_length)] {
        let Some(Value::String(text)) = jwk.get_mut(name) else { continue };
        let url_safe = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
        let Ok(bytes) = BASE64_URL_SAFE_NO_PAD.decode(url_safe) else { continue };
        let digits = &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..];
        let mut number = vec![0; usize::saturating_sub(length, digits.len())];
        number.extend(digits);
        *text = BASE64_URL_SAFE_NO_PAD.encode(number);
    }
    // RFC 9864 gives EdDSA on this curve a name of its own.
    if jwk["alg"] == "Ed25519" {
        jwk["alg"] = "EdDSA".into();
    }
}
