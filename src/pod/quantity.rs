//! Kubernetes resource quantities, such as `4`, `500m` or `2Gi`.

use serde::de::{self, Deserialize, Deserializer, Unexpected, Visitor};
use std::fmt;

/// A quantity's value. Rollcall only counts devices and sizes heaps, so a float is exact enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Quantity(f64);

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power =
            |prefixes: &[&str]| (0..).zip(prefixes).find(|(_, prefix)| **prefix == suffix).map(|(power, _)| power);
        let scale = if let Some(power) = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            1000_f64.powi(power - 3)
        } else if let Some(power) = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            1024_f64.powi(power)
        } else {
            10_f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
        };
        Some(Self(number.parse::<f64>().ok()? * scale))
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0.0
    }

    /// In thousandths, the finest step that the API server stores.
    pub fn millis(self) -> u64 {
        (self.0 * 1000.0).round() as u64
    }

    /// Rounded up, and held to what the type can hold.
    pub fn units(self) -> u64 {
        self.millis().div_ceil(1000)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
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
        deserializer.deserialize_any(TextOrNumber)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
