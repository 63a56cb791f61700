//! One group's pages: who holds them, and which prefixes the idle ones still cache.
//!
//! Pages with known contents form a tree, in which a path from the root spells a sequence's tokens. A sequence holds
//! its whole path and lets go of it leaf first, so the page that has been idle longest is always a leaf.

use std::collections::{BTreeMap, HashMap};

use baton_ir::{PAGE_TOKENS, PageId};

#[derive(Debug, Default)]
struct Page {
    holders: usize,
    parent: Option<PageId>,
    /// The tokens whose keys and values every stage has written. Empty until the page is in the tree.
    tokens: Vec<u32>,
    /// Its key in `Pool::idle`, while nobody holds it.
    released: u64,
}

/// A sequence's new pages, and the copy that fills the one which it only partly shares.
#[derive(Debug)]
pub(super) struct Grant {
    pub table: Vec<PageId>,
    pub copy: Option<(PageId, PageId)>,
}

#[derive(Debug)]
pub(super) struct Pool {
    pages: Vec<Page>,
    /// Taken from the end, so that memory which has been touched is used again before any that has not.
    blank: Vec<PageId>,
    /// The fewest that have ever been blank.
    untouched: usize,
    idle: BTreeMap<u64, PageId>,
    children: HashMap<Option<PageId>, Vec<PageId>>,
    releases: u64,
}

impl Pool {
    pub fn new(pages: usize) -> Pool {
        Pool {
            pages: (0..pages).map(|_| Page::default()).collect(),
            blank: (0..pages as u32).rev().map(PageId).collect(),
            untouched: pages,
            idle: BTreeMap::new(),
            children: HashMap::new(),
            releases: 0,
        }
    }

    pub fn total(&self) -> usize {
        self.pages.len()
    }

    /// Pages that nobody holds.
    pub fn available(&self) -> usize {
        self.blank.len() + self.idle.len()
    }

    pub fn cached(&self) -> usize {
        self.idle.len()
    }

    /// Pages that have ever been used.
    pub fn touched(&self) -> usize {
        self.total() - self.untouched
    }

    /// The longest cached prefix of `tokens`: its length, and its pages.
    pub fn lookup(&self, tokens: &[u32]) -> (usize, Vec<PageId>) {
        let (mut length, mut last) = (0, None);
        // Sequences that ran at the same time may have cached equal pages, each with children of its own.
        let mut parents = vec![None];
        for (index, wanted) in tokens.chunks(PAGE_TOKENS).enumerate() {
            let candidates = parents.iter().filter_map(|parent| self.children.get(parent)).flatten();
            let mut whole = Vec::new();
            for &id in candidates {
                let common = common_prefix(&self.page(id).tokens, wanted);
                if common > 0 && index * PAGE_TOKENS + common > length {
                    (length, last) = (index * PAGE_TOKENS + common, Some(id));
                }
                if common == PAGE_TOKENS {
                    whole.push(Some(id));
                }
            }
            parents = whole;
        }
        let mut path: Vec<PageId> = std::iter::successors(last, |&id| self.page(id).parent).collect();
        path.reverse();
        (length, path)
    }

    /// How many available pages [`Pool::grant`] would take.
    pub fn cost(&self, path: &[PageId], hit: usize, length: usize) -> usize {
        let in_use = path[..hit / PAGE_TOKENS].iter().filter(|&&id| self.page(id).holders > 0).count();
        length.div_ceil(PAGE_TOKENS) - in_use
    }

    /// Pages for `length` positions, of which the first `hit` are cached along `path`. The caller checked the cost.
    pub fn grant(&mut self, path: &[PageId], hit: usize, length: usize) -> Grant {
        let shared = hit / PAGE_TOKENS;
        let mut table = path[..shared].to_vec();
        table.iter().for_each(|&id| self.hold(id));
        table.extend((shared..length.div_ceil(PAGE_TOKENS)).map_while(|_| self.allocate()));
        // Copies precede a step's writes, so the source may be evicted meanwhile, even to become the target itself.
        let copy = (!hit.is_multiple_of(PAGE_TOKENS)).then(|| (path[shared], table[shared]));
        Grant { table, copy: copy.filter(|(from, to)| from != to) }
    }

    pub fn allocate(&mut self) -> Option<PageId> {
        let id = self.blank.pop().or_else(|| self.evict())?;
        self.untouched = self.untouched.min(self.blank.len());
        self.page_mut(id).holders = 1;
        Some(id)
    }

    /// Offers for reuse the positions of `tokens` from `from` on, which every stage has now written to `table`.
    pub fn confirm(&mut self, table: &[PageId], tokens: &[u32], from: usize) {
        for (index, contents) in tokens.chunks(PAGE_TOKENS).enumerate().skip(from / PAGE_TOKENS) {
            let (id, parent) = (table[index], index.checked_sub(1).map(|before| table[before]));
            if self.page(id).tokens.is_empty() {
                self.children.entry(parent).or_default().push(id);
            }
            let page = self.page_mut(id);
            page.parent = parent;
            contents.clone_into(&mut page.tokens);
        }
    }

    pub fn release(&mut self, table: &[PageId]) {
        for &id in table.iter().rev() {
            self.releases += 1;
            let page = &mut self.pages[id.0 as usize];
            page.holders -= 1;
            if page.holders == 0 && page.tokens.is_empty() {
                self.blank.push(id);
            } else if page.holders == 0 {
                page.released = self.releases;
                self.idle.insert(self.releases, id);
            }
        }
    }

    fn hold(&mut self, id: PageId) {
        let page = &mut self.pages[id.0 as usize];
        if page.holders == 0 {
            self.idle.remove(&page.released);
        }
        page.holders += 1;
    }

    fn evict(&mut self) -> Option<PageId> {
        let (_, id) = self.idle.pop_first()?;
        let parent = std::mem::take(self.page_mut(id)).parent;
        let siblings = self.children.entry(parent).or_default();
        siblings.retain(|&sibling| sibling != id);
        if siblings.is_empty() {
            self.children.remove(&parent);
        }
        Some(id)
    }

    fn page(&self, id: PageId) -> &Page {
        &self.pages[id.0 as usize]
    }

    fn page_mut(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[id.0 as usize]
    }

    /// Panics unless every page is blank, idle, or held by exactly the tables that name it.
    #[cfg(test)]
    pub fn audit<'a>(&self, tables: impl Iterator<Item = &'a Vec<PageId>>) {
        let mut holders = vec![0; self.total()];
        tables.flatten().for_each(|id| holders[id.0 as usize] += 1);
        let mut listed = vec![0; self.total()];
        self.blank.iter().chain(self.idle.values()).for_each(|id| listed[id.0 as usize] += 1);
        for (index, page) in self.pages.iter().enumerate() {
            assert_eq!(page.holders, holders[index], "holders of page {index}");
            assert_eq!(listed[index], usize::from(page.holders == 0), "listings of page {index}");
            assert!(page.holders <= 1 || page.tokens.len() == PAGE_TOKENS, "page {index} is shared before it is full");
        }
    }
}

pub(super) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
