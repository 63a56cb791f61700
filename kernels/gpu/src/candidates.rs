//! The largest logits of a row, which a card finds so that the rest need not be read back.
//!
//! Token `t` belongs to share `t % SHARES`, so that neighbours such as the digits do not crowd one share. Each share
//! gives its largest logits in falling order, each as two u32: a *rank*, which orders as the logit does, and the token.
//! Rank 0 fills a share that has too few tokens, and the highest rank stands for a logit that is not finite.

use baton_ir::Candidate;

pub(crate) const SHARES: usize = 128;
pub(crate) const EACH_SHARE: usize = 8;
pub(crate) const ROW_BYTES: usize = SHARES * EACH_SHARE * size_of::<[u32; 2]>();
/// Steps that select more rows read them all back.
pub(crate) const MOST_ROWS: usize = 256;

/// As [`baton_ir::Program::candidates`].
pub(crate) fn read(row: &[[u32; 2]], found: &mut Vec<Candidate>) -> Option<f32> {
    const SIGN: u32 = 1 << 31;
    if row.iter().any(|&[rank, _]| rank == u32::MAX) {
        return None;
    }
    let logit = |rank: u32| f32::from_bits(if rank >= SIGN { rank - SIGN } else { !rank });
    found.clear();
    found.extend(
        row.iter().filter(|[rank, _]| *rank != 0).map(|&[rank, token]| Candidate { token, logit: logit(rank) }),
    );
    let last_ranks = row.chunks(EACH_SHARE).map(|share| share[EACH_SHARE - 1][0]);
    Some(last_ranks.max().filter(|&rank| rank != 0).map_or(f32::NEG_INFINITY, logit))
}
