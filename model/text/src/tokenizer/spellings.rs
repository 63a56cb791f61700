//! Finds the spellings of special tokens in text.

use std::iter;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::{Error, Result};

pub(crate) enum Segment<'a> {
    /// Never empty.
    Text(&'a str),
    Token(u32, &'a str),
}

/// A set of special tokens. The leftmost match wins, and then the longest.
#[derive(Clone)]
pub(crate) struct Spellings {
    /// In the order of the spellings, which is also that of the finder's patterns.
    tokens: Vec<(String, u32)>,
    finder: AhoCorasick,
}

impl Spellings {
    pub(super) fn new(spellings: &[String], tokens: &[u32]) -> Result<Self> {
        let mut tokens: Vec<_> = tokens.iter().map(|&token| (spellings[token as usize].clone(), token)).collect();
        tokens.retain(|(spelling, _)| !spelling.is_empty());
        tokens.sort_unstable();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(tokens.iter().map(|(spelling, _)| spelling))
            .map_err(|error| Error::Vocabulary(error.to_string()))?;
        Ok(Self { tokens, finder })
    }

    pub fn split<'a>(&'a self, mut rest: &'a str) -> impl Iterator<Item = Segment<'a>> {
        let steps = iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let found = self.finder.find(rest);
            let range = found.map_or(rest.len()..rest.len(), |found| found.range());
            let text = (range.start > 0).then_some(Segment::Text(&rest[..range.start]));
            let token = found.map(|found| Segment::Token(self.tokens[found.pattern()].1, &rest[found.range()]));
            rest = &rest[range.end..];
            Some(text.into_iter().chain(token))
        });
        steps.flatten()
    }

    pub fn contains(&self, spelling: &str) -> bool {
        self.first_from(spelling) == Some(spelling)
    }

    /// Whether some spelling starts with `prefix`.
    pub fn any_starts_with(&self, prefix: &str) -> bool {
        self.first_from(prefix).is_some_and(|spelling| spelling.starts_with(prefix))
    }

    /// The length in bytes of the longest spelling.
    pub fn longest(&self) -> usize {
        self.finder.max_pattern_len()
    }

    fn first_from(&self, text: &str) -> Option<&str> {
        let index = self.tokens.partition_point(|(spelling, _)| spelling.as_str() < text);
        self.tokens.get(index).map(|(spelling, _)| spelling.as_str())
    }
}
