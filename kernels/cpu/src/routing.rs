//! Chooses a row's experts, and sums their results.

use std::f32::consts::LOG2_E;

use baton_ir::{Routing, Scoring};

use crate::{
    elementwise::{self, times_sigmoid},
    simd::Simd,
};

/// Writes the experts' numbers, the best first, and then their weights.
#[inline(always)]
pub fn route<S: Simd>(
    s: S,
    logits: &[f32],
    bias: Option<&[f32]>,
    routing: Routing,
    out: &mut [f32],
    spare: &mut [f32],
) {
    let (scores, is_softmax) = (&mut spare[..logits.len()], routing.scoring == Scoring::Softmax);
    let highest = s.splat(logits.iter().fold(f32::NEG_INFINITY, |top, &logit| if logit > top { logit } else { top }));
    elementwise::zip(
        s,
        [logits, logits],
        scores,
        #[inline(always)]
        |logits, _| match is_softmax {
            true => s.exp2(s.mul(s.sub(logits, highest), s.splat(LOG2_E))),
            false => times_sigmoid(s, s.splat(1.0), logits),
        },
    );
    let total = if is_softmax { scores.iter().sum() } else { 1.0 };
    let rank = |expert: usize| bias.map_or(logits[expert], |bias| scores[expert] / total + bias[expert]);

    let (numbers, weights) = out.split_at_mut(routing.chosen);
    choose((0..logits.len()).map(rank), numbers, weights);
    for (weight, &expert) in weights.iter_mut().zip(&*numbers) {
        *weight = scores[expert as usize] / total;
    }
    let sum = if routing.normalise { weights.iter().sum::<f32>() + 1e-20 } else { 1.0 };
    weights.iter_mut().for_each(|weight| *weight = *weight / sum * routing.scale);
}

/// Keeps the best in order by insertion. The first few always find a place, so NaN leaves none empty.
#[inline(always)]
fn choose(ranks: impl Iterator<Item = f32>, numbers: &mut [f32], best: &mut [f32]) {
    for (expert, rank) in ranks.enumerate() {
        let mut place = expert.min(best.len());
        while place > 0 && rank > best[place - 1] {
            if place < best.len() {
                (numbers[place], best[place]) = (numbers[place - 1], best[place - 1]);
            }
            place -= 1;
        }
        if place < best.len() {
            (numbers[place], best[place]) = (expert as f32, rank);
        }
    }
}

#[inline(always)]
pub fn combine(x: &[f32], route: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    for (x, weight) in x.chunks_exact(out.len()).zip(&route[route.len() / 2..]) {
        for (out, x) in out.iter_mut().zip(x) {
            *out += weight * x;
        }
    }
}
