//! An amount of memory.

use std::{fmt, iter::Sum, ops::Add, ops::AddAssign, str::FromStr};

const BINARY_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// A number of bytes. Sums saturate, so that an absurd size is refused and never wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const MAX: Bytes = Bytes(u64::MAX);

    pub const fn mib(count: u64) -> Bytes {
        Bytes(count << 20)
    }

    pub const fn gib(count: u64) -> Bytes {
        Bytes(count << 30)
    }

    pub fn saturating_sub(self, other: Bytes) -> Bytes {
        Bytes(self.0.saturating_sub(other.0))
    }
}

impl Add for Bytes {
    type Output = Bytes;

    fn add(self, other: Bytes) -> Bytes {
        Bytes(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Bytes) {
        *self = *self + other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Bytes>>(sizes: I) -> Bytes {
        sizes.fold(Bytes(0), Add::add)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog(1024) as usize).min(BINARY_UNITS.len() - 1);
        let amount = self.0 as f64 / 1024f64.powi(power as i32);
        let decimals = usize::from(power > 0);
        f.pad(&format!("{amount:.decimals$} {}", BINARY_UNITS[power]))
    }
}

/// Reads `24GiB`, `24 GB` or `24g` in any letter case. All three mean 24 GiB, as they do on a card's box.
impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Bytes, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let amount = number.trim().parse::<f64>().ok().filter(|amount| *amount >= 0.0);
        let amount = amount.ok_or_else(|| format!("`{text}` is not a size; write one like 4GiB or 1.5GiB"))?;
        let power = match unit.to_ascii_lowercase().as_str() {
            "" if amount == 0.0 => 0,
            "" => return Err(format!("`{text}` has no unit; write {text}GiB or {text}MiB")),
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return Err(format!("`{unit}` is not a unit of size; use KiB, MiB, GiB or TiB")),
        };
        Ok(Bytes((amount * 1024f64.powi(power)) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["24GiB", "24 GB", "24g", " 24 gib ", "24Gi", "24576MiB"] {
            assert_eq!(text.parse(), Ok(Bytes(25_769_803_776)), "{text}");
        }
        assert_eq!("1.5k".parse(), Ok(Bytes(1536)));
    }

    #[test]
    fn unclear_sizes_are_refused() {
        for (text, cause) in [("24", "no unit"), ("24 gigs", "not a unit"), ("-1g", "not a size"), ("", "not a size")] {
            assert!(text.parse::<Bytes>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn sizes_print_in_binary_units() {
        assert_eq!([Bytes(0), Bytes(1536), Bytes::gib(21)].map(|b| b.to_string()), ["0 B", "1.5 KiB", "21.0 GiB"]);
    }
}
