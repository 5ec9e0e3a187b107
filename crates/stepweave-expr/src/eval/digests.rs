//! Digests and signatures. A string stands for its UTF-8. No other type does, so that a missing value is never signed.

use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};
use subtle::ConstantTimeEq;

use super::Budget;
use crate::error::EvalError;
use crate::suggest::quoted;
use crate::value::Value;

/// Starting and finishing a digest costs about this many operations.
const SETUP_COST: usize = 20;

/// Hashing a byte costs about as much as copying this many.
const COST_PER_BYTE: usize = 4;

struct Algorithm {
    name: &'static str,
    digest: fn(&[u8]) -> Value,
    hmac: fn(&[u8], &[u8]) -> Value,
}

const ALGORITHMS: [Algorithm; 5] = [
    algorithm::<Sha256>("sha256"),
    algorithm::<Sha384>("sha384"),
    algorithm::<Sha512>("sha512"),
    algorithm::<Sha1>("sha1"),
    algorithm::<Md5>("md5"),
];

const fn algorithm<D: Digest + EagerHash>(name: &'static str) -> Algorithm {
    Algorithm {
        name,
        digest: |data| Value::bytes(&D::digest(data)[..]),
        hmac: |key, data| {
            let hmac = Hmac::<D>::new_from_slice(key).expect("HMAC takes a key of any length");
            Value::bytes(&hmac.chain_update(data).finalize().into_bytes()[..])
        },
    }
}

/// Calls the function `name`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    use Value::{Bytes, Null, Text};
    budget.spend(SETUP_COST)?;
    budget.scan(arguments.iter().map(Value::json_size).sum::<usize>().saturating_mul(COST_PER_BYTE))?;
    Ok(Some(match (name, arguments) {
        // An absent header is null, and is no signature.
        ("secureEquals", [Null, _] | [_, Null]) => Value::Bool(false),
        ("secureEquals", [left @ Text(_), right @ Text(_)] | [left @ Bytes(_), right @ Bytes(_)]) => {
            Value::Bool(left.to_bytes().ct_eq(&right.to_bytes()).into())
        }
        ("secureEquals", [Text(_), Bytes(_)] | [Bytes(_), Text(_)]) => {
            return Err(EvalError::new(
                "`secureEquals` does not apply to a string and bytes (convert the bytes with `hex` or `base64.encode`)",
            ));
        }
        // A variable that is set but empty would let anybody sign.
        ("hmac", [_, key @ (Text(_) | Bytes(_)), _]) if key.to_bytes().is_empty() => {
            return Err(EvalError::new("`hmac` failed: its key is empty"));
        }
        ("hmac", [Text(algorithm), key @ (Text(_) | Bytes(_)), data @ (Text(_) | Bytes(_))]) => {
            (algorithm_named(algorithm)?.hmac)(&key.to_bytes(), &data.to_bytes())
        }
        (_, [data @ (Text(_) | Bytes(_))]) => (algorithm_named(name)?.digest)(&data.to_bytes()),
        _ => return Ok(None),
    }))
}

/// Finds an algorithm by a name such as `sha256` or `SHA-256`. The error does not quote the name, which is the key if
/// the arguments are in the wrong order.
fn algorithm_named(name: &str) -> Result<&'static Algorithm, EvalError> {
    let name = name.replace('-', "");
    ALGORITHMS.iter().find(|algorithm| algorithm.name.eq_ignore_ascii_case(&name)).ok_or_else(|| {
        let names = quoted(ALGORITHMS.iter().map(|algorithm| algorithm.name));
        EvalError::new(format!("`hmac` failed: its first argument must be one of {names}"))
    })
}
