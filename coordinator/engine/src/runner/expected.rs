//! What a worker's result must look like before any of it reaches a request.

use baton_proto::cluster::{Sampled, SpanResult, span::Want, span_result::Outcome};

use super::replica::Shape;

const F32_BYTES: usize = size_of::<f32>();

/// The answer to one span.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    Nothing,
    Token { likeliest: usize },
    Values { bytes: usize },
}

impl Expected {
    pub fn of(want: Option<&Want>, shape: &Shape) -> Expected {
        match want {
            None => Expected::Nothing,
            Some(Want::Token(sampling)) => Expected::Token { likeliest: sampling.logprobs.unwrap_or(0) as usize },
            Some(Want::Logits(rows)) => Expected::Values { bytes: *rows as usize * shape.vocabulary * F32_BYTES },
            Some(Want::Hidden(_)) => Expected::Values { bytes: shape.width * F32_BYTES },
        }
    }

    pub fn bytes(self) -> usize {
        if let Expected::Values { bytes } = self { bytes } else { 0 }
    }

    /// The error says what is wrong with the answer.
    pub fn check(self, found: &SpanResult, shape: &Shape) -> Result<(), &'static str> {
        match (self, &found.outcome) {
            (Expected::Nothing, None) => Ok(()),
            (_, Some(Outcome::Failure(failure))) if (failure.stage as usize) < shape.stages.len() => Ok(()),
            (Expected::Token { likeliest }, Some(Outcome::Token(sampled))) if sampled.likeliest.len() <= likeliest => {
                check_token(sampled, shape.vocabulary)
            }
            (Expected::Values { bytes }, Some(Outcome::Values(values))) if values.len() == bytes => {
                let is_finite = values.as_chunks().0.iter().all(|value| f32::from_le_bytes(*value).is_finite());
                if is_finite { Ok(()) } else { Err("values that are not finite") }
            }
            _ => Err("something other than was asked for"),
        }
    }
}

fn check_token(sampled: &Sampled, vocabulary: usize) -> Result<(), &'static str> {
    let others = sampled.likeliest.iter().map(|other| (other.token, other.value));
    others.chain([(sampled.token, sampled.logprob)]).try_for_each(|(token, logprob)| match () {
        () if token as usize >= vocabulary => Err("a token outside the vocabulary"),
        () if logprob.is_nan() || logprob == f32::INFINITY => Err("a probability that is not a number"),
        () => Ok(()),
    })
}
