//! Log-probabilities as JSON.

use baton_engine::{Candidate, Token};
use serde_json::{Value, json};

/// The log-probabilities of those tokens that have them, in the shape that OpenAI and Ollama share.
pub(crate) fn logprobs<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> Vec<Value> {
    let entry = |token: &Candidate| json!({"token": spelling(token), "logprob": finite(token), "bytes": token.bytes});
    let known = tokens.into_iter().filter_map(|token| token.logprobs.as_ref());
    let with_likeliest = known.map(|logprobs| {
        let mut drawn = entry(&logprobs.drawn);
        drawn["top_logprobs"] = logprobs.likeliest.iter().map(entry).collect();
        drawn
    });
    with_likeliest.collect()
}

pub(crate) fn spelling(token: &Candidate) -> String {
    String::from_utf8_lossy(&token.bytes).into_owned()
}

/// JSON has no minus infinity, so this takes OpenAI's stand-in for it.
pub(crate) fn finite(token: &Candidate) -> f32 {
    const IMPOSSIBLE: f32 = -9999.0;
    token.logprob.max(IMPOSSIBLE)
}
