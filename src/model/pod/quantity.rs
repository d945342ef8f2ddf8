//! Kubernetes resource quantities, such as `4`, `500m` or `2Gi`.

use serde::de::{self, Deserialize, Deserializer, Unexpected, Visitor};
use std::fmt;

/// A quantity's value. Rollcall only counts devices and sizes heaps, so a float is exact enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Quantity(f64);

impl Quantity {
    /// Parses a number with an optional suffix. `None` if `text` is not a quantity.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let suffix_start = text.find(char::is_alphabetic).unwrap_or(text.len());
        let (number, suffix) = text.split_at(suffix_start);
        let number: f64 = number.parse().ok()?;
        Some(Self(number * multiplier(suffix)?))
    }

    /// Whether the value is exactly zero.
    pub fn is_zero(self) -> bool {
        self.0 == 0.0
    }

    /// Whether this quantity exceeds `other` by more than the rounding error between two notations of the same amount.
    pub fn exceeds(self, other: Self) -> bool {
        self.0 > other.0 * (1.0 + 1e-12)
    }

    /// The value in thousandths, the finest step that the API server stores. It saturates at the bounds of `u64`.
    pub fn millis(self) -> u64 {
        (self.0 * 1000.0).round() as u64
    }

    /// The value in whole units, such as devices or bytes: [`Self::millis`], rounded up.
    pub fn units(self) -> u64 {
        self.millis().div_ceil(1000)
    }
}

/// Displays the same amount, though not necessarily in the original notation.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (millis, units) = (self.millis(), self.units());
        let mut suffixes = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
        match suffixes.find(|(bits, _)| units > 0 && units.trailing_zeros() >= *bits) {
            _ if !millis.is_multiple_of(1000) => write!(f, "{millis}m"),
            Some((bits, suffix)) => write!(f, "{}{suffix}", units >> bits),
            None => write!(f, "{units}"),
        }
    }
}

/// What a suffix multiplies its number by.
fn multiplier(suffix: &str) -> Option<f64> {
    let decimal = |power| 1000_f64.powi(power);
    let binary = |power| 1024_f64.powi(power);
    Some(match suffix {
        "n" => decimal(-3),
        "u" => decimal(-2),
        "m" => decimal(-1),
        "" => 1.0,
        "k" => decimal(1),
        "M" => decimal(2),
        "G" => decimal(3),
        "T" => decimal(4),
        "P" => decimal(5),
        "E" => decimal(6),
        "Ki" => binary(1),
        "Mi" => binary(2),
        "Gi" => binary(3),
        "Ti" => binary(4),
        "Pi" => binary(5),
        "Ei" => binary(6),
        _ => {
            let exponent = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
            10_f64.powi(exponent)
        }
    })
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

/// A manifest may write a quantity as a string or as a number.
struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 4, 500m or 2Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        Quantity::parse(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Quantity, E> {
        Ok(Quantity(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Quantity, E> {
        Ok(Quantity(number as f64))
    }
}

/// A quantity, or `None` for any other text and for null.
pub(super) struct AnyAmount(pub Option<Quantity>);

impl<'de> Deserialize<'de> for AnyAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyText).map(Self)
    }
}

struct AnyText;

impl Visitor<'_> for AnyText {
    type Value = Option<Quantity>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TextOrNumber.expecting(f)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Quantity::parse(text))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Some(Quantity(number)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(Quantity(number as f64)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Some(Quantity(number as f64)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_preserves_the_value() {
        let cases =
            [("0", "0"), ("0.5", "500m"), ("96", "96"), ("1.5Gi", "1536Mi"), ("1G", "1000000000"), ("2Ti", "2Ti")];
        for (text, written) in cases {
            assert_eq!(Quantity::parse(text).unwrap().to_string(), written);
        }
    }

    #[test]
    fn every_notation_is_read() {
        let cases = [
            ("4", 4),
            ("+4.0", 4),
            ("4000m", 4),
            ("1m", 1),
            ("0Ki", 0),
            ("2Gi", 2 << 30),
            ("1k", 1000),
            ("12e2", 1200),
        ];
        for (text, units) in cases {
            assert_eq!(Quantity::parse(text).map(Quantity::units), Some(units), "{text}");
        }
        for text in ["", "four", "4 GB", "4gi", "1e", "inf", "NaN", "é"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
