//! The pools of all state groups, which a sequence draws on together.

use baton_ir::{GroupId, PAGE_TOKENS, PageCopy, PageId};

use super::pool::Pool;

/// A sequence's pages in each group.
pub(super) type Tables = Vec<Vec<PageId>>;

/// The longest prefix that every group can serve.
#[derive(Debug)]
pub(super) struct Hit {
    pub length: usize,
    paths: Tables,
}

/// How a model's pages are used, over all groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PageCounts {
    pub total: usize,
    /// Held by running sequences.
    pub used: usize,
    /// Free, but still holding a prefix that a later request may reuse.
    pub cached: usize,
}

impl std::iter::Sum for PageCounts {
    fn sum<I: Iterator<Item = PageCounts>>(counts: I) -> PageCounts {
        counts.fold(PageCounts::default(), |a, b| PageCounts {
            total: a.total + b.total,
            used: a.used + b.used,
            cached: a.cached + b.cached,
        })
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    pub pools: Vec<Pool>,
}

impl Cache {
    pub fn new(pages: &[usize]) -> Cache {
        Cache { pools: pages.iter().copied().map(Pool::new).collect() }
    }

    pub fn counts(&self) -> PageCounts {
        let count = |pool: &Pool| PageCounts {
            total: pool.total(),
            used: pool.total() - pool.available(),
            cached: pool.cached(),
        };
        self.pools.iter().map(count).sum()
    }

    pub fn lookup(&self, tokens: &[u32]) -> Hit {
        let (lengths, paths): (Vec<usize>, Tables) = self.pools.iter().map(|pool| pool.lookup(tokens)).unzip();
        Hit { length: lengths.into_iter().min().unwrap_or(0), paths }
    }

    /// Pages for `length` positions that start with `hit`, if that leaves `spare` pages available in every pool.
    pub fn grant(&mut self, hit: &Hit, length: usize, spare: usize, copies: &mut Vec<PageCopy>) -> Option<Tables> {
        let mut groups = self.pools.iter().zip(&hit.paths);
        if groups.any(|(pool, path)| pool.cost(path, hit.length, length) + spare > pool.available()) {
            return None;
        }
        let mut tables = Vec::new();
        for (group, (pool, path)) in self.pools.iter_mut().zip(&hit.paths).enumerate() {
            let grant = pool.grant(path, hit.length, length);
            copies.extend(grant.copy.map(|(from, to)| PageCopy { group: GroupId(group), from, to }));
            tables.push(grant.table);
        }
        Some(tables)
    }

    /// Extends `tables` to `length` positions. Returns whether there were pages enough.
    pub fn grow(&mut self, tables: &mut Tables, length: usize) -> bool {
        let pages = length.div_ceil(PAGE_TOKENS);
        self.pools.iter_mut().zip(tables).all(|(pool, table)| {
            table.extend((table.len()..pages).map_while(|_| pool.allocate()));
            table.len() >= pages
        })
    }

    pub fn confirm(&mut self, tables: &Tables, tokens: &[u32], from: usize) {
        self.pools.iter_mut().zip(tables).for_each(|(pool, table)| pool.confirm(table, tokens, from));
    }

    pub fn release(&mut self, tables: &Tables) {
        self.pools.iter_mut().zip(tables).for_each(|(pool, table)| pool.release(table));
    }
}
