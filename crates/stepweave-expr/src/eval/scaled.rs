//! Decimal arithmetic on scaled integers.
//!
//! The arithmetic is generic over the integer type, so that the fast path on `i128` and the general one on `BigInt`
//! cannot disagree. Each operation returns `None` if the integer might overflow.

use num_bigint::BigInt;
use num_traits::{CheckedAdd, CheckedMul, CheckedSub, Signed};

use crate::value::{MAX_SMALL_SCALE, power_of_ten};

/// The decimal places that a quotient keeps, not counting the leading zeros of one below 0.1.
const QUOTIENT_PLACES: u32 = 28;

/// Most quotients that terminate do so within this many more places, so these are computed first, one at a time.
const EARLY_PLACES: u32 = 2;

/// The integers that a number's digits are held in.
pub(super) trait Units:
    Clone + Ord + Signed + CheckedAdd + CheckedSub + CheckedMul + From<u8>
{
    fn power_of_ten(exponent: u32) -> Option<Self>;

    /// The quotient, truncated toward zero, and the remainder. The divisor must be positive.
    fn div_rem(&self, divisor: &Self) -> (Self, Self);

    /// How many decimal digits the number has. It must be positive.
    fn digit_count(&self) -> u32;

    /// The number times `10^places`. The zeros that this adds can be replaced by any digits without overflow.
    fn shifted(&self, places: u32) -> Option<Self>;
}

impl Units for i128 {
    #[inline]
    fn power_of_ten(exponent: u32) -> Option<Self> {
        power_of_ten(exponent)
    }

    #[inline]
    fn div_rem(&self, divisor: &Self) -> (Self, Self) {
        // A 128-bit division is a library call, while a 64-bit one is a single instruction.
        if let (Ok(dividend), Ok(divisor)) = (u64::try_from(*self), u64::try_from(*divisor)) {
            return ((dividend / divisor).into(), (dividend % divisor).into());
        }
        let quotient = (self.unsigned_abs() / divisor.unsigned_abs()) as Self * self.signum();
        (quotient, self - quotient * divisor)
    }

    #[inline]
    fn digit_count(&self) -> u32 {
        u64::try_from(*self).map_or_else(|_| self.ilog10(), u64::ilog10) + 1
    }

    #[inline]
    fn shifted(&self, places: u32) -> Option<Self> {
        if places == 0 {
            return Some(*self);
        }
        // Counting digits is cheaper than a checked multiplication.
        let bound = power_of_ten(MAX_SMALL_SCALE.checked_sub(places)?)?;
        if self.abs() < bound { Some(self * power_of_ten(places)?) } else { None }
    }
}

impl Units for BigInt {
    fn power_of_ten(exponent: u32) -> Option<Self> {
        Some(Self::from(10).pow(exponent))
    }

    fn div_rem(&self, divisor: &Self) -> (Self, Self) {
        (self / divisor, self % divisor)
    }

    fn digit_count(&self) -> u32 {
        self.to_string().len() as u32
    }

    fn shifted(&self, places: u32) -> Option<Self> {
        Some(self * Self::power_of_ten(places)?)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Rounding {
    TowardZero,
    Floor,
    Ceiling,
    HalfAwayFromZero,
    HalfToEven,
}

/// The number `units / 10^scale`, written with `scale` places. `units` can be negated without overflow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scaled<T> {
    pub units: T,
    pub scale: u32,
}

impl<T: Units> Scaled<T> {
    /// The units of both numbers at the larger of their scales, and that scale.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(T, T, u32)> {
        let scale = self.scale.max(other.scale);
        Some((self.units.shifted(scale - self.scale)?, other.units.shifted(scale - other.scale)?, scale))
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(other)?;
        Some(Self { units: left.checked_add(&right)?, scale })
    }

    pub fn subtract(&self, other: &Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(other)?;
        Some(Self { units: left.checked_sub(&right)?, scale })
    }

    pub fn multiply(&self, other: &Self) -> Option<Self> {
        Some(Self { units: self.units.checked_mul(&other.units)?, scale: self.scale + other.scale })
    }

    /// The remainder, which has the dividend's sign. The divisor must not be zero.
    pub fn remainder(&self, other: &Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(other)?;
        Some(Self { units: left.div_rem(&right.abs()).1, scale })
    }

    /// The quotient. One that terminates has the places that it needs, but no fewer than would undo a multiplication
    /// (`59.70 / 3` is `19.90`), and at least one if an operand has any. The divisor must not be zero.
    pub fn divide(&self, other: &Self) -> Option<Self> {
        let has_places = self.scale > 0 || other.scale > 0;
        let mut scale = self.scale.saturating_sub(other.scale).max(has_places.into());
        let divisor = other.units.abs();
        let (mut units, mut rest) =
            self.units.abs().shifted(scale + other.scale - self.scale)?.div_rem(&divisor);
        let early_scale = (scale + EARLY_PLACES).min(QUOTIENT_PLACES);
        while !rest.is_zero() && scale < early_scale {
            let (digit, left_over) = rest.shifted(1)?.div_rem(&divisor);
            units = units.shifted(1)? + digit;
            rest = left_over;
            scale += 1;
        }
        let mut quotient = Self { units, scale };
        if !rest.is_zero() {
            quotient = quotient.finish_division(&rest, &divisor, self.scale)?;
        }
        if self.units.is_negative() != other.units.is_negative() {
            quotient.units = -quotient.units;
        }
        Some(quotient)
    }

    /// Continues a long division whose quotient so far is `self` and whose remainder is `rest`, to at least `min_scale`
    /// places.
    fn finish_division(&self, rest: &T, divisor: &T, min_scale: u32) -> Option<Self> {
        let leading_zeros = if self.units.is_zero() {
            let gap = divisor.digit_count() - rest.digit_count();
            self.scale + gap - u32::from(rest.shifted(gap)? >= *divisor)
        } else {
            self.scale.saturating_sub(self.units.digit_count())
        };
        let scale = (QUOTIENT_PLACES + leading_zeros).max(min_scale);
        let (more, rest) = rest.shifted(scale - self.scale)?.div_rem(divisor);
        let units = self.units.shifted(scale - self.scale)? + more;
        if rest.is_zero() {
            return Self { units, scale }.trimmed();
        }
        // An inexact quotient must not end in 0, where it could be taken for an exact one with fewer places. Then it
        // lies on the same side of every shorter number as the true quotient, so `int` and `round` of it are right.
        let last = units.div_rem(&10.into()).1;
        let is_nearer_above = rest.clone() >= divisor.clone() - rest;
        let rounds_up = last.is_zero() || (is_nearer_above && last != 9.into());
        Some(Self { units: units + u8::from(rounds_up).into(), scale })
    }

    /// Rounds to at most `places` decimal places.
    pub fn round(&self, places: u32, rounding: Rounding) -> Option<Self> {
        if self.scale <= places {
            return Some(self.clone());
        }
        let unit = T::power_of_ten(self.scale - places)?;
        let (truncated, dropped) = self.units.div_rem(&unit);
        let moves_away_from_zero = match rounding {
            Rounding::TowardZero => false,
            Rounding::Floor => dropped.is_negative(),
            Rounding::Ceiling => dropped.is_positive(),
            Rounding::HalfAwayFromZero => dropped.abs() >= unit - dropped.abs(),
            Rounding::HalfToEven => {
                let rest = unit - dropped.abs();
                dropped.abs() > rest || (dropped.abs() == rest && !truncated.div_rem(&2.into()).1.is_zero())
            }
        };
        Some(Self {
            units: if moves_away_from_zero { truncated + dropped.signum() } else { truncated },
            scale: places,
        })
    }

    /// Adds zeros up to at least `places` decimal places.
    pub fn padded(&self, places: u32) -> Option<Self> {
        let scale = self.scale.max(places);
        Some(Self { units: self.units.shifted(scale - self.scale)?, scale })
    }

    /// Drops the trailing zeros of the fraction.
    pub fn trimmed(mut self) -> Option<Self> {
        for zeros in [16, 4, 1] {
            while self.scale >= zeros {
                let (units, dropped) = self.units.div_rem(&T::power_of_ten(zeros)?);
                if !dropped.is_zero() {
                    break;
                }
                self = Self { units, scale: self.scale - zeros };
            }
        }
        Some(self)
    }
}
