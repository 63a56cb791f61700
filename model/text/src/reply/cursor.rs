//! Reads text of which more may still come. Whatever it decides about a text, it decides about every longer one too.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    /// More text is needed to tell.
    Incomplete,
    Malformed,
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    /// No more text will come.
    pub ended: bool,
}

impl<'a> Cursor<'a> {
    /// Passes whitespace and `literal`, if that is what comes next.
    pub fn eat(&mut self, literal: &str) -> Result<bool, Miss> {
        let next = self.rest.trim_start();
        match next.strip_prefix(literal) {
            Some(rest) => {
                self.rest = rest;
                Ok(true)
            }
            None if !self.ended && literal.starts_with(next) => Err(Miss::Incomplete),
            None => Ok(false),
        }
    }

    /// Whether one of `literals` comes next.
    pub fn sees(mut self, literals: &[&str]) -> Result<bool, Miss> {
        for literal in literals {
            if self.eat(literal)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn expect(&mut self, literal: &str) -> Result<(), Miss> {
        if self.eat(literal)? { Ok(()) } else { Err(Miss::Malformed) }
    }

    /// As `expect`, for a closing marker, which a reply that ends here may leave out.
    pub fn close(&mut self, literal: &str) -> Result<(), Miss> {
        if self.ended && literal.starts_with(self.rest.trim_start()) {
            self.rest = "";
            return Ok(());
        }
        self.expect(literal)
    }

    /// The text up to `literal`, which is passed too.
    pub fn until(&mut self, literal: &str) -> Result<&'a str, Miss> {
        let (before, rest) = self.rest.split_once(literal).ok_or(self.ran_out())?;
        self.rest = rest;
        Ok(before)
    }

    /// As `until`, for a value that may itself contain `literal`: only one that is followed by one of `next` counts.
    pub fn until_followed_by(&mut self, literal: &str, next: &[&str]) -> Result<&'a str, Miss> {
        let start = self.rest;
        loop {
            self.until(literal)?;
            if self.sees(next)? {
                return Ok(&start[..start.len() - self.rest.len() - literal.len()]);
            }
        }
    }

    /// A name or an id, which ends at whitespace or at the start of a marker.
    pub fn word(&mut self) -> Result<&'a str, Miss> {
        let next = self.rest.trim_start();
        let end = next.find(|c: char| c.is_whitespace() || "<>[\"".contains(c)).ok_or(self.ran_out())?;
        self.rest = &next[end..];
        if end == 0 { Err(Miss::Malformed) } else { Ok(&next[..end]) }
    }

    /// A JSON object or array.
    pub fn json(&mut self) -> Result<Value, Miss> {
        if !self.sees(&["{", "["])? {
            return Err(Miss::Malformed);
        }
        // This runs for every token of a call, so the first pass builds nothing.
        let mut values = Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            // serde_json reports a number that is cut after its sign, point or `e` as wrong, not as unfinished.
            let cut = error.is_eof() || self.rest.ends_with(['-', '+', '.', 'e', 'E']);
            return Err(if cut { self.ran_out() } else { Miss::Malformed });
        }
        let (json, rest) = self.rest.split_at(values.byte_offset());
        self.rest = rest;
        serde_json::from_str(json).map_err(|_| Miss::Malformed)
    }

    /// Hands `emit` the text up to the first of `markers`, or up to what may become one, and stops in front of it.
    pub fn until_marker<'m>(&mut self, markers: &[&'m str], emit: impl FnOnce(&str)) -> Result<Option<&'m str>, Miss> {
        let whole = |tail: &str| markers.iter().copied().find(|marker| tail.starts_with(marker));
        let begun = |tail: &str| !self.ended && markers.iter().any(|marker| marker.starts_with(tail));
        let mut tails = self.rest.char_indices().map(|(at, _)| &self.rest[at..]);
        let tail = tails.find(|tail| whole(tail).is_some() || begun(tail)).unwrap_or_default();
        emit(&self.rest[..self.rest.len() - tail.len()]);
        self.rest = tail;
        match whole(tail) {
            None if !tail.is_empty() => Err(Miss::Incomplete),
            marker => Ok(marker),
        }
    }

    /// Moves on only if `read` succeeds. Malformed text gives `None`.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Miss>) -> Result<Option<T>, Miss> {
        let mut ahead = *self;
        match read(&mut ahead) {
            Ok(value) => {
                *self = ahead;
                Ok(Some(value))
            }
            Err(Miss::Malformed) => Ok(None),
            Err(Miss::Incomplete) => Err(Miss::Incomplete),
        }
    }

    fn ran_out(self) -> Miss {
        if self.ended { Miss::Malformed } else { Miss::Incomplete }
    }
}
