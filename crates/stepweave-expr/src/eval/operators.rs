//! Arithmetic and comparison. Numbers are exact, and integers mix freely with decimals.

use std::cmp::Ordering;

use super::{Budget, keys, numbers, standard};
use crate::error::EvalError;
use crate::tree::Operator;
use crate::value::Value;

impl Operator {
    pub(super) fn apply(self, left: &Value, right: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
        let mut ordered = |wanted: fn(Ordering) -> bool| {
            budget.scan(left.json_size().min(right.json_size()))?;
            left.compare(right).map(wanted).ok_or_else(|| self.mismatch(left, right))
        };
        Ok(Value::Bool(match (self, right) {
            (Self::Less, _) => ordered(Ordering::is_lt)?,
            (Self::LessOrEqual, _) => ordered(Ordering::is_le)?,
            (Self::Greater, _) => ordered(Ordering::is_gt)?,
            (Self::GreaterOrEqual, _) => ordered(Ordering::is_ge)?,
            (Self::Equal | Self::NotEqual, _) => {
                budget.scan(left.json_size().min(right.json_size()))?;
                (left == right) == (self == Self::Equal)
            }
            (Self::In, Value::List(items)) => {
                let position = items.iter().position(|item| item == left);
                let compared = position.map_or(items.len(), |position| position + 1);
                budget.scan(compared.saturating_mul(left.json_size()).min(right.json_size()))?;
                position.is_some()
            }
            (Self::In, Value::Object(_)) => {
                budget.scan(left.json_size())?;
                keys::look_up(right, left, budget)?.is_some()
            }
            (Self::In, _) => return Err(self.mismatch(left, right)),
            _ => return self.calculate(left, right, budget),
        }))
    }

    fn calculate(self, left: &Value, right: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
        match (left, right) {
            _ if left.is_number() && right.is_number() => numbers::calculate(self, left, right, budget),
            (Value::Text(left), Value::Text(right)) if self == Self::Add => {
                budget.reserve_bytes(left.len() + right.len())?;
                Ok([&**left, right].concat().into())
            }
            (Value::Bytes(left), Value::Bytes(right)) if self == Self::Add => {
                budget.reserve_bytes(left.len() + right.len())?;
                Ok(Value::bytes([&**left, right].concat()))
            }
            (Value::List(left), Value::List(right)) if self == Self::Add => {
                budget.reserve_values(left.len() + right.len())?;
                budget.check(Value::list(left.iter().chain(right.iter()).cloned()))
            }
            (Value::Cel(_), Value::Cel(_)) => {
                standard::call(self.name(), false, &[left.clone(), right.clone()], budget)
            }
            _ => Err(self.mismatch(left, right)),
        }
    }

    /// The error for operands that the operator does not apply to. Two numbers get here only if one is out of range.
    fn mismatch(self, left: &Value, right: &Value) -> EvalError {
        if left.is_number() && right.is_number() && self != Self::In {
            return numbers::out_of_range();
        }
        let symbol = self.name().trim_matches(['_', '@']);
        let help = match (left, right) {
            (Value::Text(_), Value::Bytes(_)) | (Value::Bytes(_), Value::Text(_)) => {
                " (convert one with `bytes`, `string`, `hex` or `base64.encode`)"
            }
            (Value::Text(_), other) | (other, Value::Text(_)) if other.is_number() => {
                " (convert one with `string`, `int` or `double`)"
            }
            _ => "",
        };
        EvalError::new(format!("`{symbol}` does not apply to {} and {}{help}", left.kind(), right.kind()))
    }
}
