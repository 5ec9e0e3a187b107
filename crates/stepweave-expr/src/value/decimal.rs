//! Exact numbers: how they are held, read, written and compared. `eval/scaled.rs` has their arithmetic.
//!
//! A number's JSON text says all that there is to know about it, so it behaves the same after it has been stored.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use super::Value;
use super::digits::Digits;

/// The exponent of the largest power of ten that an `i128` holds.
pub(crate) const MAX_SMALL_SCALE: u32 = 38;

/// Any number that is not a [`Value::Int`].
#[derive(Debug, Clone)]
pub enum Decimal {
    /// `units / 10^scale`, written with `scale` places: 19.90 is 1990 and 2. The scale is from 1 to 38.
    Small { units: i128, scale: u32 },
    /// A number that is too long for `Small`, has an exponent, or is a zero with a minus sign. Its text is kept.
    Verbatim(Arc<Verbatim>),
}

#[derive(Debug)]
pub struct Verbatim {
    text: Box<str>,
    /// The parsed number, or `None` if its exponent is too long to work with.
    digits: Option<Digits>,
}

/// `10^exponent`, or `None` if an `i128` cannot hold it.
#[inline]
pub(crate) fn power_of_ten(exponent: u32) -> Option<i128> {
    static POWERS: [i128; MAX_SMALL_SCALE as usize + 1] = {
        let mut powers = [1; _];
        let mut at = 1;
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    POWERS.get(exponent as usize).copied()
}

impl Value {
    /// Reads a JSON number so that it is written back with the same text.
    pub(super) fn from_raw_number(json: &str) -> Self {
        parse_small(json).unwrap_or_else(|| {
            let verbatim = Verbatim { text: json.into(), digits: Digits::parse(json) };
            Self::Decimal(Decimal::Verbatim(Arc::new(verbatim)))
        })
    }

    /// `units / 10^scale`, or `None` if that has too many places to be held as two integers.
    pub(crate) fn from_small(units: i128, scale: u32) -> Option<Self> {
        match scale {
            0 => Some(Self::Int(units)),
            1..=MAX_SMALL_SCALE => Some(Self::Decimal(Decimal::Small { units, scale })),
            _ => None,
        }
    }

    /// The units and scale of a number that is held as two integers.
    pub(crate) fn as_small(&self) -> Option<(i128, u32)> {
        match *self {
            Self::Int(units) => Some((units, 0)),
            Self::Decimal(Decimal::Small { units, scale }) => Some((units, scale)),
            _ => None,
        }
    }

    /// Whether the value is an integer or a decimal.
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Decimal(_))
    }

    /// The value of an integer, or of a decimal such as `3.0` that is exactly one, if an `i128` holds it.
    pub fn as_int(&self) -> Option<i128> {
        match self {
            Self::Int(int) => Some(*int),
            Self::Decimal(Decimal::Small { units, scale }) => {
                let one = power_of_ten(*scale)?;
                (units % one == 0).then(|| units / one)
            }
            _ => self.verbatim_digits()?.to_int(),
        }
    }

    /// Whether the value is a number that lies between two integers.
    pub fn is_fraction(&self) -> bool {
        matches!(self, Self::Decimal(_)) && self.with_digits(Digits::is_fraction) == Some(true)
    }

    /// The value with each number in it written in its shortest form: `1`, `1.0` and `1e0` all become `1`.
    pub fn with_shortest_numbers(&self) -> Self {
        match self {
            Self::List(items) => Self::list(items.iter().map(Self::with_shortest_numbers)),
            Self::Object(fields) => Self::object(
                fields.iter().map(|(name, field)| (Arc::clone(name), field.with_shortest_numbers())),
            ),
            Self::Decimal(_) if let Some(shortest) = self.with_digits(Digits::to_shortest).flatten() => {
                shortest
            }
            _ => self.clone(),
        }
    }

    /// Calls `read` with the digits of a number. Returns `None` for any other value, and for a number whose exponent is
    /// too long to work with.
    pub(crate) fn with_digits<T>(&self, read: impl FnOnce(&Digits) -> T) -> Option<T> {
        match self.as_small() {
            Some((units, scale)) => Some(read(&Digits::from_units(&units.to_string(), scale))),
            None => self.verbatim_digits().map(read),
        }
    }

    fn verbatim_digits(&self) -> Option<&Digits> {
        if let Self::Decimal(Decimal::Verbatim(verbatim)) = self { verbatim.digits.as_ref() } else { None }
    }

    pub(super) fn compare_numbers(&self, other: &Self) -> Option<Ordering> {
        Some(match (self.as_small(), other.as_small()) {
            (Some((left, left_scale)), Some((right, right_scale))) => {
                let factor = power_of_ten(left_scale.abs_diff(right_scale))?;
                // A number that overflows at the other's scale is further from zero than the other.
                match left_scale.cmp(&right_scale) {
                    Ordering::Equal => left.cmp(&right),
                    Ordering::Less => left.checked_mul(factor).map_or(left.cmp(&0), |left| left.cmp(&right)),
                    Ordering::Greater => {
                        right.checked_mul(factor).map_or(0.cmp(&right), |right| left.cmp(&right))
                    }
                }
            }
            (None, Some((units, scale))) => self.verbatim_digits()?.compare_small(units, scale),
            (Some((units, scale)), None) => other.verbatim_digits()?.compare_small(units, scale).reverse(),
            (None, None) => self.verbatim_digits()?.compare(other.verbatim_digits()?),
        })
    }
}

/// Parses a JSON number as units and a scale. Returns `None` if that form would not be written back as `json`.
fn parse_small(json: &str) -> Option<Value> {
    let unsigned = json.trim_start_matches('-');
    let mut units = 0i128;
    let mut scale = 0;
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => units = units.checked_mul(10)?.checked_add((byte - b'0').into())?,
            b'.' => scale = unsigned.len() - at - 1,
            _ => return None,
        }
    }
    if json.starts_with('-') {
        if units == 0 {
            return None;
        }
        units = -units;
    }
    Value::from_small(units, scale.try_into().ok()?)
}

impl Decimal {
    /// Whether the number has neither a point nor an exponent.
    pub(super) fn is_written_as_integer(&self) -> bool {
        let Self::Verbatim(verbatim) = self else { return false };
        verbatim.digits.as_ref().is_some_and(|digits| digits.places() == 0)
    }

    pub(super) fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Small { units, scale } => with_point(units.to_string(), *scale as usize).into(),
            Self::Verbatim(verbatim) => (*verbatim.text).into(),
        }
    }

    pub(super) fn json_size(&self) -> usize {
        match self {
            Self::Small { scale, .. } => 4 + *scale as usize,
            Self::Verbatim(verbatim) => verbatim.text.len(),
        }
    }

    /// Whether two verbatim numbers are spelt alike. This makes a number equal to itself even if its exponent is too
    /// long to compare by value.
    pub(super) fn has_same_text(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Verbatim(left), Self::Verbatim(right)) if left.text == right.text)
    }
}

/// The integer `units`, which may have a sign, with a point put before its last `places` digits.
pub(super) fn with_point(mut units: String, places: usize) -> String {
    if places > 0 {
        let sign = usize::from(units.starts_with('-'));
        let missing = (sign + places + 1).saturating_sub(units.len());
        if missing > 0 {
            units.insert_str(sign, &"0".repeat(missing));
        }
        units.insert(units.len() - places, '.');
    }
    units
}
