//! Binary search with a test that can fail.

use crate::PlanError;

/// The first of 1 to `most` that passes a test which all later ones pass too, or else `most + 1`.
pub(crate) fn first_of(most: usize, passes: impl Fn(usize) -> Result<bool, PlanError>) -> Result<usize, PlanError> {
    let (mut failing, mut passing) = (0, most + 1);
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        if passes(middle)? { passing = middle } else { failing = middle }
    }
    Ok(passing)
}
