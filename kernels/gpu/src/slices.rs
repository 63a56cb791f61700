//! Cuts a step's launches into submissions of bounded work.

use std::mem;

use crate::{Pacer, Work};

/// Some or all of a launch's workgroups.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub dispatch: usize,
    pub launch: usize,
    pub first: [u32; 3],
    pub count: [u32; 3],
    /// Whether it is the first of its dispatch, and whether the last.
    pub begins: bool,
    pub ends: bool,
}

impl Pacer {
    /// Each dispatch comes with the grid of each of its launches.
    pub fn submissions(mut self, dispatches: impl Iterator<Item = (Work, Vec<[usize; 3]>)>) -> Vec<Vec<Slice>> {
        let (mut done, mut current) = (Vec::new(), Vec::new());
        for (dispatch, (work, grids)) in dispatches.enumerate() {
            let wanted = self.slices(work).div_ceil(grids.len());
            let of_launch = |(launch, grid)| cut(grid, wanted).map(move |part| (launch, part));
            let parts: Vec<_> = grids.into_iter().enumerate().flat_map(of_launch).collect();
            for (nth, &(launch, [first, count])) in parts.iter().enumerate() {
                if self.overflows(work, parts.len()) {
                    done.push(mem::take(&mut current));
                }
                current.push(Slice { dispatch, launch, first, count, begins: nth == 0, ends: nth + 1 == parts.len() });
            }
        }
        done.push(current);
        done
    }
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
