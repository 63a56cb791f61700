//! A program's memory: the allocations, and where each buffer lies in them.

use std::{ops::Deref, sync::Arc};

pub(crate) use baton_gpu::MOST_PARTS;
use baton_gpu::{Extent, Places, Room};
use baton_ir::{BackendError, Capacity, Graph, sizing::Layout};

use crate::{
    budget::Purpose,
    driver::{Buffer, Gpu, Range},
};

pub(crate) type Parted = baton_gpu::Parted<Range>;

pub(crate) struct Arena {
    pub blocks: Vec<Buffer>,
    pub places: Places<Range>,
}

impl Arena {
    pub fn allocate(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        capacity: &Capacity,
        layout: &Layout,
    ) -> Result<Arena, BackendError> {
        let room = Room {
            free: gpu.budget().free(),
            largest_allocation: usize::try_from(gpu.adapter.largest_allocation).unwrap_or(usize::MAX),
            // The host reads them in place.
            keeps_outputs_apart: gpu.adapter.is_unified,
        };
        let mut blocks = Vec::new();
        let places = Places::allocate(graph, capacity, layout, room, |len, is_read_in_place| {
            blocks.push(Buffer::new(gpu, len, if is_read_in_place { Purpose::Host } else { Purpose::Work })?);
            Ok(blocks[blocks.len() - 1].whole())
        })?;
        Ok(Arena { blocks, places })
    }

    /// `None` where the host cannot reach the card's memory.
    pub fn bytes(&self, range: Range) -> Option<&[u8]> {
        self.blocks.iter().find_map(|block| block.bytes(range))
    }

    pub fn bytes_mut(&mut self, range: Range) -> Option<&mut [u8]> {
        self.blocks.iter_mut().find_map(|block| block.bytes_mut(range))
    }
}

impl Deref for Arena {
    type Target = Places<Range>;

    fn deref(&self) -> &Places<Range> {
        &self.places
    }
}

impl Extent for Range {
    fn bytes(self) -> usize {
        self.len
    }

    fn part(self, offset: usize, len: usize) -> Range {
        Range::part(self, offset, len)
    }
}
