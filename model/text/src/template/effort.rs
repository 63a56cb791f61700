//! Levels of reasoning effort, of which each template knows a few.

/// From the least to the most.
const SCALE: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];
/// What gpt-oss was trained on, whose template prints any word.
const USUAL: [&str; 3] = ["low", "medium", "high"];
pub(super) const VARIABLE: &str = "reasoning_effort";

/// Places on the scale.
#[derive(Debug)]
pub(super) struct Efforts(Vec<usize>);

impl Efforts {
    /// `takes` tells whether the template renders at a level.
    pub fn probe(source: &str, takes: impl Fn(&str) -> bool) -> Self {
        let is_checked = source.contains(VARIABLE) && !takes("probe_effort");
        let is_named = |level: &str| ['"', '\''].iter().any(|quote| source.contains(&format!("{quote}{level}{quote}")));
        let knows = |level| if is_checked { takes(level) } else { USUAL.contains(&level) || is_named(level) };
        Self((0..SCALE.len()).filter(|&place| knows(SCALE[place])).collect())
    }

    /// Of two that are as near, the higher. `None` for a word that is no level.
    pub fn nearest(&self, level: &str) -> Option<&'static str> {
        let asked = SCALE.iter().position(|known| *known == level)?;
        self.0.iter().rev().min_by_key(|place| place.abs_diff(asked)).map(|&place| SCALE[place])
    }
}
