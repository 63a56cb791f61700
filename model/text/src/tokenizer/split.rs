//! Pre-tokenizers: the rules that cut text into words before byte-level BPE merges within each.

use std::ops::ControlFlow;

use regex::Regex;

use crate::{Error, Result};

const CONTRACTION: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
/// The one character, usually a space, that may lead a word.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const SYMBOLS: &str = r" ?[^\s\p{L}\p{N}]+";
/// The published patterns have `\s+(?!\S)` before the last `\s+`; `Splitter::word_len` does that lookahead.
const SPACES: &str = r"\s*[\r\n]+|\s+";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pattern {
    Llama3,
    Qwen2,
    Qwen35,
    Gpt4o,
    Tekken,
    Gpt2,
    /// Each digit alone, then as `Gpt2` on the rest.
    StarCoder,
}

impl Pattern {
    fn regex(self) -> String {
        match self {
            Self::Llama3 => format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n]*|{SPACES}"),
            Self::Qwen2 => format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}|{SYMBOLS}[\r\n]*|{SPACES}"),
            Self::Qwen35 => {
                format!(r"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}")
            }
            Self::Gpt4o => format!(
                r"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n/]*|{SPACES}"
            ),
            Self::Tekken => {
                format!(r"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}[\r\n/]*|{SPACES}")
            }
            Self::Gpt2 | Self::StarCoder => format!(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{SYMBOLS}|\s+"),
        }
    }
}

/// What a value of `tokenizer.ggml.pre` means.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pattern: Pattern,
    /// A word that is a token skips the merges.
    pub whole_words: bool,
    /// Text is first brought to Unicode's composed form, NFC.
    pub composes: bool,
    /// Whether prompts start with BOS where the file does not say.
    pub adds_bos: bool,
}

const fn plain(pattern: Pattern) -> Rules {
    Rules { pattern, whole_words: false, composes: false, adds_bos: false }
}

/// Each row has the usual name first, then the others that llama.cpp gives to the same rules.
const KNOWN: &[(&[&str], Rules)] = &[
    (
        &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2"],
        Rules { whole_words: true, adds_bos: true, ..plain(Pattern::Llama3) },
    ),
    (&["glm4", "chatglm-bpe"], Rules { whole_words: true, ..plain(Pattern::Llama3) }),
    (&["dbrx", "smaug-bpe"], plain(Pattern::Llama3)),
    (&["qwen2", "deepseek-r1-qwen"], Rules { composes: true, ..plain(Pattern::Qwen2) }),
    (&["stablelm2", "hunyuan", "megrez", "kormo", "grok-2"], plain(Pattern::Qwen2)),
    (&["qwen35"], Rules { composes: true, ..plain(Pattern::Qwen35) }),
    (&["gpt-4o", "minimax-m2", "llama4"], plain(Pattern::Gpt4o)),
    (&["tekken", "pixtral"], Rules { whole_words: true, adds_bos: true, ..plain(Pattern::Tekken) }),
    (&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"], plain(Pattern::StarCoder)),
    (&["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "a.x-4.0", "mellum", "exaone4"], plain(Pattern::Gpt2)),
];

impl Rules {
    pub fn named(name: &str) -> Result<Self> {
        let row = KNOWN.iter().find(|(names, _)| names.contains(&name));
        row.map(|&(_, rules)| rules).ok_or_else(|| {
            let usual: Vec<&str> = KNOWN.iter().map(|(names, _)| names[0]).collect();
            Error::UnknownPreTokenizer { name: name.to_owned(), known: usual.join(", ") + " and their aliases" }
        })
    }
}

pub(super) struct Splitter {
    pattern: Pattern,
    first_word: Regex,
}

impl Splitter {
    pub fn new(rules: Rules) -> Self {
        let first_word = Regex::new(&format!("^(?:{})", rules.pattern.regex())).expect("the patterns are constants");
        Self { pattern: rules.pattern, first_word }
    }

    pub fn for_each_word(&self, mut text: &str, mut visit: impl FnMut(&str) -> ControlFlow<()>) -> ControlFlow<()> {
        if self.pattern == Pattern::StarCoder {
            while let Some((at, digit)) = text.char_indices().find(|(_, c)| c.is_numeric()) {
                let end = at + digit.len_utf8();
                self.by_pattern(&text[..at], &mut visit)?;
                visit(&text[at..end])?;
                text = &text[end..];
            }
        }
        self.by_pattern(text, &mut visit)
    }

    fn by_pattern(&self, mut text: &str, visit: &mut impl FnMut(&str) -> ControlFlow<()>) -> ControlFlow<()> {
        while !text.is_empty() {
            let (word, rest) = text.split_at(self.word_len(text));
            visit(word)?;
            text = rest;
        }
        ControlFlow::Continue(())
    }

    /// A run of spaces leaves its last one to the word that follows.
    fn word_len(&self, text: &str) -> usize {
        // Every character starts some alternative, so there is always a match.
        let word = self.first_word.find(text).map_or(text, |found| found.as_str());
        let keeps_line_ends = !matches!(self.pattern, Pattern::Gpt2 | Pattern::StarCoder);
        let gives_way = word.len() < text.len()
            && word.chars().all(char::is_whitespace)
            && !(keeps_line_ends && word.ends_with(['\r', '\n']));
        match word.char_indices().next_back() {
            Some((last, _)) if gives_way && last > 0 => last,
            _ => word.len(),
        }
    }
}
