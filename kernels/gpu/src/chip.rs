//! What the name of an AMD chip tells.

const APUS: [&str; 12] = [
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151",
    "gfx1152", "gfx1153",
];

/// `chip` is such as `gfx1151`.
pub fn is_apu(chip: &str) -> bool {
    APUS.contains(&chip)
}
