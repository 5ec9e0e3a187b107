//! Arithmetic on values, and the functions that take a number or make one.

use num_bigint::BigInt;

use super::Budget;
use super::scaled::{Rounding, Scaled, Units};
use crate::error::EvalError;
use crate::tree::Operator;
use crate::value::{Digits, MAX_DIGITS, Value};

/// Converting a number to or from a big integer costs about this many operations, and one more for each digit.
const CONVERSION_COST: usize = 20;

/// The hint in an error about a fraction where an integer is needed.
pub const USE_INT_HINT: &str = "`int(…)` drops a fraction";

/// Applies one of `+ - * / %` to two numbers: in `i128` if nothing overflows, and otherwise in big integers.
pub(super) fn calculate(
    operator: Operator,
    left: &Value,
    right: &Value,
    budget: &mut Budget,
) -> Result<Value, EvalError> {
    if let (Some(left), Some(right)) = (small(left), small(right))
        && let Some(Scaled { units, scale }) = combine(operator, &left, &right)
        && let Some(result) = Value::from_small(units, scale)
    {
        return Ok(result);
    }
    calculate_big(operator, left, right, budget)
}

#[cold]
fn calculate_big(
    operator: Operator,
    left: &Value,
    right: &Value,
    budget: &mut Budget,
) -> Result<Value, EvalError> {
    let left = big(left, budget)?;
    let right = big(right, budget)?;
    // Big integers do not overflow, so only a zero divisor leaves no result.
    from_big(combine(operator, &left, &right).ok_or_else(|| EvalError::new("it divides by zero"))?, budget)
}

#[inline]
fn combine<T: Units>(operator: Operator, left: &Scaled<T>, right: &Scaled<T>) -> Option<Scaled<T>> {
    match operator {
        Operator::Add => left.add(right),
        Operator::Subtract => left.subtract(right),
        Operator::Multiply => left.multiply(right),
        _ if right.units.is_zero() => None,
        Operator::Divide => left.divide(right),
        _ => left.remainder(right),
    }
}

/// A change to how many decimal places a number has.
#[derive(Clone, Copy)]
pub(super) enum Rescale {
    AtMost(u32, Rounding),
    AtLeast(u32),
    /// Drops the trailing zeros of the fraction.
    Fewest,
}

impl Rescale {
    /// Rescales `number`, which must be a number.
    pub fn apply(self, number: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
        if let Some(Scaled { units, scale }) = small(number).and_then(|number| self.change(number))
            && let Some(result) = Value::from_small(units, scale)
        {
            return Ok(result);
        }
        from_big(self.change(big(number, budget)?).ok_or_else(out_of_range)?, budget)
    }

    fn change<T: Units>(self, number: Scaled<T>) -> Option<Scaled<T>> {
        match self {
            Self::AtMost(places, rounding) => number.round(places, rounding),
            Self::AtLeast(places) => number.padded(places),
            Self::Fewest => number.trimmed(),
        }
    }
}

/// The number in the form of the fast path. `i128::MIN` is left out, because it cannot be negated.
#[inline]
fn small(number: &Value) -> Option<Scaled<i128>> {
    number.as_small().filter(|&(units, _)| units != i128::MIN).map(|(units, scale)| Scaled { units, scale })
}

pub(super) fn big(number: &Value, budget: &mut Budget) -> Result<Scaled<BigInt>, EvalError> {
    let read = |digits: &Digits| {
        let units = digits.units()?.parse().ok()?;
        Some((digits.width()?, Scaled { units, scale: digits.places().try_into().ok()? }))
    };
    let (width, number) = number.with_digits(read).flatten().ok_or_else(out_of_range)?;
    budget.spend(CONVERSION_COST + width)?;
    Ok(number)
}

pub(super) fn from_big(number: Scaled<BigInt>, budget: &mut Budget) -> Result<Value, EvalError> {
    let result =
        Digits::from_units(&number.units.to_string(), number.scale).to_value().ok_or_else(out_of_range)?;
    budget.spend(CONVERSION_COST + result.json_size())?;
    Ok(result)
}

pub(crate) fn out_of_range() -> EvalError {
    EvalError::new(format!(
        "a number is out of range: arithmetic takes and gives at most {MAX_DIGITS} digits"
    ))
}

/// Calls the function `name` on a number. Returns `None` if it does not take a number with these other arguments.
pub(super) fn call_on_number(
    name: &str,
    number: &Value,
    rest: &[Value],
    budget: &mut Budget,
) -> Result<Option<Value>, EvalError> {
    let mut round = |places, rounding| Rescale::AtMost(places, rounding).apply(number, budget);
    let is_negative = |number: &Value| number.compare(&Value::Int(0)).is_none_or(|order| order.is_lt());
    Ok(Some(match (name, rest) {
        ("int", []) => round(0, Rounding::TowardZero)?,
        ("uint", []) if is_negative(number) => {
            return Err(EvalError::new("`uint` failed: the number is negative"));
        }
        ("uint", []) => round(0, Rounding::TowardZero)?,
        ("floor", []) => round(0, Rounding::Floor)?,
        ("ceil", []) => round(0, Rounding::Ceiling)?,
        ("round", []) => round(0, Rounding::HalfAwayFromZero)?,
        ("round", &[Value::Int(places)]) => {
            round(count_of_places(name, places)?, Rounding::HalfAwayFromZero)?
        }
        ("fixed", &[Value::Int(places)]) => {
            let places = count_of_places(name, places)?;
            let rounded = round(places, Rounding::HalfAwayFromZero)?;
            let padded = Rescale::AtLeast(places).apply(&rounded, budget)?;
            budget.reserve_bytes(padded.json_size())?;
            Value::Text(padded.to_text().into())
        }
        ("abs", []) if is_negative(number) => negate(number, budget)?,
        ("abs", []) => Rescale::AtLeast(0).apply(number, budget)?,
        ("double", []) => Rescale::AtLeast(1).apply(number, budget)?,
        _ => return Ok(None),
    }))
}

pub(super) fn negate(number: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    calculate(Operator::Subtract, &Value::Int(0), number, budget)
}

fn count_of_places(name: &str, places: i128) -> Result<u32, EvalError> {
    let places = u32::try_from(places).ok().filter(|&places| (places as usize) < MAX_DIGITS);
    places.ok_or_else(|| {
        EvalError::new(format!("`{name}` needs a number of places from 0 to {}", MAX_DIGITS - 1))
    })
}

/// Parses a number in an expression's text or in a string. Any exponent is expanded, unless the result would be too
/// long.
pub(crate) fn parse(text: &str) -> Option<Value> {
    Digits::parse(text)?.to_value().or_else(|| Value::parse_number(text))
}

/// Converts a string with `int`, `uint` or `double`.
pub(super) fn convert(name: &str, text: &str, budget: &mut Budget) -> Result<Value, EvalError> {
    budget.reserve_bytes(text.len())?;
    let number =
        parse(text).ok_or_else(|| EvalError::new(format!("`{name}` failed: the string is not a number")))?;
    budget.spend(CONVERSION_COST + number.json_size().min(MAX_DIGITS))?;
    if name != "double" && !number.is_written_as_integer() {
        return Err(EvalError::new(format!(
            "`{name}` failed: the string is not an integer (read a decimal number with `double`)"
        )));
    }
    call_on_number(name, &number, &[], budget).map(Option::unwrap_or_default)
}

/// Converts a number that must be an integer. `subject` names it in the error, as in "an index".
pub(super) fn integer(number: &Value, subject: impl FnOnce() -> String) -> Result<i128, EvalError> {
    number.as_int().ok_or_else(|| {
        let problem = if number.is_fraction() {
            format!("has a fraction ({USE_INT_HINT})")
        } else {
            "is too large".into()
        };
        EvalError::new(format!("{} must be an integer, but this one {problem}", subject()))
    })
}
