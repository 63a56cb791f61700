//! Counts what a step takes from the heap.

#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use baton_gpu::Workload;
use baton_ir::{GroupId, PageCopy, PageId};

use super::{adapter, open};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller promises the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from there.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// The driver's own allocations are not seen.
#[test]
#[ignore = "needs a Vulkan device"]
fn a_replayed_step_allocates_nothing_beyond_the_check_of_its_batch() {
    let mut card = adapter();
    card.is_unified = false;
    let workload = Workload::TINY;
    let mut program = workload.warm_up(&open(&card), 1).unwrap();
    let (graph, capacity, mut batch) = (workload.graph(), workload.capacity(1), workload.batch(1));
    batch.copies.push(PageCopy { group: GroupId(0), from: PageId(0), to: PageId(1) });
    let of_check = allocations(|| batch.check(&graph, &capacity, &[]).unwrap());
    assert_eq!(allocations(|| program.run(&batch, &[]).unwrap()), of_check);
    assert_eq!(allocations(|| drop(batch.copies.clone())), 1);
}
