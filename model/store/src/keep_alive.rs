//! How long a model stays loaded after its last request.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::{Error, Result, name::excerpt};

/// The units of Go's durations, in seconds.
const UNITS: [(&str, f64); 8] =
    [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ns", 1e-9)];

/// Anything longer is for ever, so that adding a keep-alive to the present cannot overflow.
const LONGEST_SECONDS: f64 = 100.0 * 365.0 * 24.0 * 3600.0;

/// Reads as in Ollama, from text or JSON: seconds, or `5m` or `1h30m`. Anything negative is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeepAlive {
    For(Duration),
    Forever,
}

impl FromStr for KeepAlive {
    type Err = Error;

    fn from_str(text: &str) -> Result<KeepAlive> {
        let compact = text.to_lowercase().replace(char::is_whitespace, "");
        let seconds = compact.parse().ok().filter(|seconds: &f64| !seconds.is_nan());
        let seconds = seconds.or_else(|| seconds_in(&compact)).ok_or_else(|| {
            Error::invalid(format!("`{}` is not a keep-alive", excerpt(text)))
                .help("write a number of seconds, a time such as 5m or 1h30m, or -1 for ever")
        })?;
        if (0.0..=LONGEST_SECONDS).contains(&seconds) {
            Ok(KeepAlive::For(Duration::from_secs_f64(seconds.abs())))
        } else {
            Ok(KeepAlive::Forever)
        }
    }
}

fn seconds_in(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let amount = number.parse::<f64>().ok().filter(|amount| *amount >= 0.0)?;
        total += amount * UNITS.iter().find(|(name, _)| *name == unit)?.1;
        if tail.is_empty() {
            return Some(sign * total);
        }
        rest = tail;
    }
}

impl fmt::Display for KeepAlive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let KeepAlive::For(duration) = self else { return f.write_str("-1") };
        let seconds = duration.as_secs_f64();
        let whole = UNITS[..2].iter().find(|(_, length)| seconds > 0.0 && seconds % length == 0.0);
        let (unit, length) = whole.unwrap_or(&("s", 1.0));
        write!(f, "{}{unit}", seconds / length)
    }
}

impl Serialize for KeepAlive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for KeepAlive {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<KeepAlive, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keep_alives_read_as_in_ollama() {
        let millis = |count| KeepAlive::For(Duration::from_millis(count));
        for (value, expected) in [
            (json!(0), millis(0)),
            (json!(42.5), millis(42_500)),
            (json!("300"), millis(300_000)),
            (json!("5m"), millis(300_000)),
            (json!("1h 30M"), millis(5_400_000)),
            (json!("1.5s250ms"), millis(1_750)),
            (json!(-1), KeepAlive::Forever),
            (json!("-1m"), KeepAlive::Forever),
            (json!(1e300), KeepAlive::Forever),
        ] {
            assert_eq!(KeepAlive::deserialize(&value).unwrap(), expected, "{value}");
            assert_eq!(expected.to_string().parse::<KeepAlive>().unwrap(), expected);
        }
    }

    #[test]
    fn other_text_is_no_keep_alive() {
        for text in ["", "m", "5x", "1h30", "1h-5m", "nan", "soon"] {
            assert!(text.parse::<KeepAlive>().is_err(), "{text}");
        }
    }
}
