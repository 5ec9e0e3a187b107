//! CEL's `math` extension, on exact decimals. The `cel` crate's works on binary floating point.

use num_bigint::BigInt;
use num_traits::Signed;

use super::Budget;
use super::numbers::{self, Rescale};
use super::scaled::{Rounding, Scaled, Units};
use crate::error::EvalError;
use crate::value::Value;

/// The decimal places of a square root that does not end, as of such a quotient.
const ROOT_PLACES: u32 = 28;

/// Calls the function `name`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    let mut round = |number, rounding| {
        let rounded = Rescale::AtMost(0, rounding).apply(number, budget)?;
        written_like(number, rounded, budget)
    };
    let bits = |int: i128| bits_of(name, int);
    Ok(Some(match (name, arguments) {
        _ if !arguments.iter().all(Value::is_number) => return Ok(None),
        ("math.abs", [number]) => return numbers::call_on_number("abs", number, &[], budget),
        ("math.sign", [number]) => {
            let sign = number.compare(&Value::Int(0)).ok_or_else(numbers::out_of_range)?;
            written_like(number, Value::Int(sign as i128), budget)?
        }
        ("math.ceil", [number]) => round(number, Rounding::Ceiling)?,
        ("math.floor", [number]) => round(number, Rounding::Floor)?,
        ("math.round", [number]) => round(number, Rounding::HalfAwayFromZero)?,
        ("math.trunc", [number]) => round(number, Rounding::TowardZero)?,
        ("math.sqrt", [number]) => square_root(number, budget)?,
        ("math.isNaN" | "math.isInf", [_]) => Value::Bool(false),
        ("math.isFinite", [_]) => Value::Bool(true),
        ("math.bitNot", &[Value::Int(int)]) => Value::Int(!int),
        ("math.bitAnd", &[Value::Int(left), Value::Int(right)]) => Value::Int(left & right),
        ("math.bitOr", &[Value::Int(left), Value::Int(right)]) => Value::Int(left | right),
        ("math.bitXor", &[Value::Int(left), Value::Int(right)]) => Value::Int(left ^ right),
        ("math.bitShiftLeft", &[Value::Int(int), Value::Int(by)]) => {
            let shifted = bits(int)?.unbounded_shl(shift(name, by)?);
            Value::Int(if int < 0 { shifted.cast_signed().into() } else { shifted.into() })
        }
        ("math.bitShiftRight", &[Value::Int(int), Value::Int(by)]) => match (bits(int)?, shift(name, by)?) {
            (_, 0) => Value::Int(int),
            (bits, by) => Value::Int(bits.unbounded_shr(by).into()),
        },
        _ => return Ok(None),
    }))
}

/// In CEL these functions give a double for a double, so `math.ceil(1.2)` is `2.0`.
fn written_like(number: &Value, whole: Value, budget: &mut Budget) -> Result<Value, EvalError> {
    if number.is_written_as_integer() { Ok(whole) } else { Rescale::AtLeast(1).apply(&whole, budget) }
}

/// The 64 bits of a signed or an unsigned integer.
fn bits_of(function: &str, int: i128) -> Result<u64, EvalError> {
    let bits = u64::try_from(int).or_else(|_| i64::try_from(int).map(i64::cast_unsigned));
    bits.map_err(|_| EvalError::new(format!("`{function}` needs an integer of at most 64 bits")))
}

fn shift(function: &str, by: i128) -> Result<u32, EvalError> {
    u32::try_from(by.min(u64::BITS.into()))
        .map_err(|_| EvalError::new(format!("`{function}` cannot shift by a negative number of bits")))
}

/// The root, which is exact if it ends, and is otherwise cut after at least [`ROOT_PLACES`] places.
fn square_root(number: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let Scaled { units, scale } = numbers::big(number, budget)?;
    if units.is_negative() {
        return Err(EvalError::new("`math.sqrt` failed: the number is negative"));
    }
    let places = scale.div_ceil(2) + ROOT_PLACES;
    let widened: BigInt = units.shifted(2 * places - scale).ok_or_else(numbers::out_of_range)?;
    budget.spend(widened.bits() as usize)?;
    let root = Scaled { units: widened.sqrt(), scale: places }.trimmed().and_then(|root| root.padded(1));
    numbers::from_big(root.ok_or_else(numbers::out_of_range)?, budget)
}
