//! Rotary frequencies, with the scalings that extend a model's context.

use std::f64::consts::TAU;

use baton_ir::{Pairing, Rotary};

use super::Keys;
use crate::{Error, Result};

const DEFAULT_BASE: f32 = 10_000.0;
/// Far above any real head; it bounds the table before the graph checks it.
const MOST_ROTATED: usize = 1 << 12;
/// YaRN leaves alone the pairs that turn more often than this within the original context,
const YARN_FAST_TURNS: f32 = 32.0;
/// and slows by the whole factor those that turn less often than this.
const YARN_SLOW_TURNS: f32 = 1.0;

pub(super) fn read(keys: Keys, head_dim: usize, pairing: Pairing, context: usize) -> Result<Rotary> {
    let rotated = keys.size("rope.dimension_count", Some(head_dim))?;
    if rotated > head_dim.min(MOST_ROTATED) || !rotated.is_multiple_of(2) {
        return Err(Error::damaged(format!("the model claims to rotate {rotated} elements of heads of {head_dim}")));
    }
    let base = f64::from(keys.number("rope.freq_base")?.unwrap_or(DEFAULT_BASE));
    let scaling = Scaling::read(keys, rotated, base, context)?;
    let frequency = |pair: usize| base.powf(-2.0 * pair as f64 / rotated as f64) * scaling.multiplier(pair);
    let frequencies = (0..rotated / 2).map(|pair| frequency(pair) as f32).collect();
    let magnitude = scaling.magnitude * keys.number("rope.scaling.attn_factor")?.unwrap_or(1.0);
    Ok(Rotary { head_dim, pairing, frequencies, magnitude })
}

struct Scaling {
    factor: f64,
    /// The pairs between which the slowing grows from none to the whole factor. Without it, all are slowed alike.
    ramp: Option<(f64, f64)>,
    magnitude: f32,
}

impl Scaling {
    fn read(keys: Keys, rotated: usize, base: f64, context: usize) -> Result<Scaling> {
        let factor = keys.number("rope.scaling.factor")?.or(keys.number("rope.scale_linear")?).unwrap_or(1.0);
        let linear = Scaling { factor: factor.into(), ramp: None, magnitude: 1.0 };
        match keys.text("rope.scaling.type")? {
            Some("none") => Ok(Scaling { factor: 1.0, ..linear }),
            Some("linear") | None => Ok(linear),
            Some("yarn") => {
                let usual_magnitude = 1.0 + 0.1 * factor.max(1.0).ln();
                let magnitude = keys.number("rope.scaling.yarn_attn_factor")?.unwrap_or(usual_magnitude);
                Ok(Scaling { ramp: Some(yarn_ramp(keys, rotated, base, context)?), magnitude, ..linear })
            }
            Some(other) => Err(Error::lacking(format_args!("the rotary scaling `{other}`"))),
        }
    }

    fn multiplier(&self, pair: usize) -> f64 {
        let slowed = self.ramp.map_or(1.0, |(low, high)| ((pair as f64 - low) / (high - low)).clamp(0.0, 1.0));
        1.0 - slowed + slowed / self.factor
    }
}

fn yarn_ramp(keys: Keys, rotated: usize, base: f64, context: usize) -> Result<(f64, f64)> {
    const NARROWEST_RAMP: f64 = 0.001;
    if let Some(mix) = keys.metadata.float(&keys.name("rope.scaling.yarn_ext_factor"))
        && mix >= 0.0
        && mix != 1.0
    {
        return Err(Error::lacking(format_args!("YaRN with an extrapolation factor of {mix}")));
    }
    let original = keys.size("rope.scaling.original_context_length", Some(context))? as f64;
    let pair_with = |turns: f32| rotated as f64 * (original / (f64::from(turns) * TAU)).ln() / (2.0 * base.ln());
    let low = pair_with(keys.number("rope.scaling.yarn_beta_fast")?.unwrap_or(YARN_FAST_TURNS)).floor().max(0.0);
    let high = pair_with(keys.number("rope.scaling.yarn_beta_slow")?.unwrap_or(YARN_SLOW_TURNS)).ceil();
    Ok((low, high.min(rotated as f64 - 1.0).max(low + NARROWEST_RAMP)))
}
