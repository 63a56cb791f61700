//! Cuts a step's launches into submissions of bounded work.

use std::mem;

use crate::Work;

/// Some or all of a launch's workgroups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub dispatch: usize,
    pub launch: usize,
    pub first: [u32; 3],
    pub count: [u32; 3],
    /// Whether it is the first of its dispatch.
    pub begins: bool,
}

/// Each dispatch comes with the grid of each of its launches. There is at least one submission.
pub(crate) fn submissions(limit: Work, dispatches: impl Iterator<Item = (Work, Vec<[usize; 3]>)>) -> Vec<Vec<Slice>> {
    let (mut done, mut current) = (Vec::new(), Vec::new());
    // The share of the current submission.
    let mut taken = 0.0;
    for (dispatch, (work, grids)) in dispatches.enumerate() {
        let wanted = (work.share_of(limit).ceil() as usize).div_ceil(grids.len()).max(1);
        let of_launch = |(launch, grid)| cut(grid, wanted).map(move |part| (launch, part));
        let parts: Vec<_> = grids.into_iter().enumerate().flat_map(of_launch).collect();
        let share = work.share_of(limit) / parts.len() as f64;
        for (nth, (launch, [first, count])) in parts.into_iter().enumerate() {
            if taken > 0.0 && taken + share > 1.0 {
                done.push(mem::take(&mut current));
                taken = 0.0;
            }
            taken += share;
            current.push(Slice { dispatch, launch, first, count, begins: nth == 0 });
        }
    }
    done.push(current);
    done
}

/// Into about `wanted` parts along the longest axis, each as its first workgroup and its size.
fn cut(grid: [usize; 3], wanted: usize) -> impl Iterator<Item = [[u32; 3]; 2]> {
    let axis = (0..grid.len()).max_by_key(|&axis| grid[axis]).unwrap_or(0);
    let len = (grid[axis] / wanted).max(1);
    (0..grid[axis]).step_by(len).map(move |start| {
        let (mut first, mut count) = ([0; 3], grid);
        (first[axis], count[axis]) = (start, len.min(grid[axis] - start));
        [first, count].map(|sides| sides.map(|side| side as u32))
    })
}
