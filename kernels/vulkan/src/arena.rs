//! A program's memory: the buffers that sizing lists, end to end in a few allocations.
//!
//! A matrix or a state that is larger than one allocation may be is cut into parts of whole tiles, experts or pages.

use std::sync::Arc;

use baton_gpu::Scratch;
use baton_ir::{
    BackendError, Bytes, Capacity, Graph, GroupId, PAGE_TOKENS, RecurrenceId, StateId, Value, WeightId,
    sizing::{self, Footprint, Layout, Role, Slots},
};

use crate::{
    budget::Purpose,
    driver::{Buffer, Gpu, Range},
    packing::TILE_ROWS,
};

/// What `pool.glsl` can choose among.
pub(crate) const MOST_PARTS: usize = 4;
/// Small buffers share allocations of up to this size, which a driver can still place in a fragmented heap.
const BLOCK_BYTES: usize = 256 << 20;

/// Its parts, all but the last of one length.
#[derive(Clone, Default)]
pub(crate) struct Parted {
    pub parts: Vec<Range>,
    /// Packed rows, or pages.
    pub units_in_part: usize,
    unit_bytes: usize,
}

impl Parted {
    /// `count` rows or pages, within one part.
    pub fn units(&self, first: usize, count: usize) -> Range {
        self.parts[first / self.units_in_part]
            .part(first % self.units_in_part * self.unit_bytes, count * self.unit_bytes)
    }
}

pub(crate) struct Arena {
    blocks: Vec<Buffer>,
    pub slots: Slots,
    pub scratch_offsets: Scratch,
    /// By weight id, and without parts where the weight is not used in that way.
    matrices: Vec<Parted>,
    vectors: Vec<Parted>,
    states: Vec<Parted>,
    recurrences: Vec<Parted>,
    of_slot: Vec<Range>,
    scratch: Parted,
}

impl Arena {
    pub fn allocate(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        capacity: &Capacity,
        layout: &Layout,
    ) -> Result<Arena, BackendError> {
        let listed = sizing::buffers(graph, capacity, layout);
        let total = Footprint::of(&listed).total();
        if total > gpu.budget().free() {
            return Err(BackendError::OutOfMemory(total));
        }
        let slots = Slots::assign(graph, capacity);
        let limit = usize::try_from(gpu.adapter.largest_allocation).unwrap_or(usize::MAX);
        let is_output = |slot| graph.outputs.iter().any(|output| slots.of_value[output.0] == slot);
        let mut blocks = Blocks { sizes: Vec::new(), limit: limit.min(BLOCK_BYTES) };
        let mut placed = Vec::new();
        for sizing::Buffer { role, bytes } in listed {
            let is_read_in_place = gpu.adapter.is_unified && matches!(role, Role::Slot(slot) if is_output(slot));
            let purpose = if is_read_in_place { Purpose::Host } else { Purpose::Work };
            let (parted, lens) = cut(graph, role, bytes, limit)?;
            placed.push((role, parted, lens.into_iter().map(|len| blocks.place(len, purpose)).collect::<Vec<_>>()));
        }

        let blocks = blocks.sizes.into_iter().map(|(purpose, len)| Buffer::new(gpu, len, purpose));
        let mut arena = Arena {
            blocks: blocks.collect::<Result<_, _>>()?,
            slots,
            scratch_offsets: Scratch::new(graph, capacity)?,
            matrices: vec![Parted::default(); graph.weights.len()],
            vectors: vec![Parted::default(); graph.weights.len()],
            states: Vec::new(),
            recurrences: Vec::new(),
            of_slot: Vec::new(),
            scratch: Parted::default(),
        };
        placed.into_iter().for_each(|(role, parted, places)| arena.assign(role, parted, &places));
        Ok(arena)
    }

    fn assign(&mut self, role: Role, mut parted: Parted, places: &[Place]) {
        parted.parts = places.iter().map(|at| self.blocks[at.block].whole().part(at.offset, at.len)).collect();
        match role {
            Role::Matrix(id) => self.matrices[id.0] = parted,
            Role::Vector(id) => self.vectors[id.0] = parted,
            Role::State(_) => self.states.push(parted),
            Role::Recurrence(_) => self.recurrences.push(parted),
            Role::Slot(_) => self.of_slot.push(parted.parts[0]),
            Role::Scratch => self.scratch = parted,
        }
    }

    pub fn allocated(&self) -> Bytes {
        self.allocations().map(|whole| Bytes(whole.len as u64)).sum()
    }

    pub fn allocations(&self) -> impl Iterator<Item = Range> {
        self.blocks.iter().map(Buffer::whole)
    }

    pub fn matrix(&self, id: WeightId) -> &Parted {
        &self.matrices[id.0]
    }

    pub fn vector(&self, id: WeightId) -> Option<Range> {
        self.vectors[id.0].parts.first().copied()
    }

    pub fn state(&self, id: StateId) -> &Parted {
        &self.states[id.0]
    }

    pub fn recurrence(&self, id: RecurrenceId) -> &Parted {
        &self.recurrences[id.0]
    }

    /// Those of the group's states and recurrences.
    pub fn pools(&self, graph: &Graph, group: GroupId) -> impl Iterator<Item = &Parted> {
        let groups =
            graph.states.iter().map(|state| state.group).chain(graph.recurrences.iter().map(|each| each.group));
        let pools = self.states.iter().chain(&self.recurrences);
        groups.zip(pools).filter(move |&(own, _)| own == group).map(|(_, pool)| pool)
    }

    pub fn slot(&self, value: Value) -> Range {
        self.of_slot[self.slots.of_value[value.0]]
    }

    /// From `offset` to the end.
    pub fn scratch(&self, offset: usize) -> Range {
        let whole = self.scratch.parts[0];
        whole.part(offset, whole.len - offset)
    }

    /// `None` where the host cannot reach the card's memory.
    pub fn bytes(&self, range: Range) -> Option<&[u8]> {
        self.blocks.iter().find_map(|block| block.bytes(range))
    }

    pub fn bytes_mut(&mut self, range: Range) -> Option<&mut [u8]> {
        self.blocks.iter_mut().find_map(|block| block.bytes_mut(range))
    }
}

/// The length of each part, and all else that is known of them before they have a place.
fn cut(graph: &Graph, role: Role, bytes: Bytes, limit: usize) -> Result<(Parted, Vec<usize>), BackendError> {
    let len = bytes.0 as usize;
    let (unit_bytes, granule, most_parts) = match role {
        Role::Matrix(id) => {
            let (weight, experts) = (graph.weight(id), graph.experts(id));
            let rows = if experts > 1 { weight.rows / experts } else { 1 };
            (weight.row_bytes(), rows.next_multiple_of(TILE_ROWS), usize::MAX)
        }
        Role::Recurrence(id) => (graph.recurrence(id).len * size_of::<f32>(), 1, MOST_PARTS),
        Role::State(id) => (PAGE_TOKENS * graph.state(id).token_bytes(), 1, MOST_PARTS),
        _ => (1, 1, 1),
    };
    let units_in_part =
        if len <= limit { len.div_ceil(unit_bytes).max(1) } else { limit / unit_bytes / granule * granule };
    let part = units_in_part * unit_bytes;
    if part == 0 || len.div_ceil(part) > most_parts {
        return Err(BackendError::Unsupported(format!(
            "a buffer of {bytes} is needed, and the device allocates at most {} at a time\n\
             help: lower --ctx, --cache-tokens or --streams",
            Bytes(limit as u64)
        )));
    }
    let lens = (0..len.max(1)).step_by(part).map(|start| part.min(len - start)).collect();
    Ok((Parted { parts: Vec::new(), units_in_part, unit_bytes }, lens))
}

struct Place {
    block: usize,
    offset: usize,
    len: usize,
}

struct Blocks {
    sizes: Vec<(Purpose, usize)>,
    limit: usize,
}

impl Blocks {
    fn place(&mut self, len: usize, purpose: Purpose) -> Place {
        let has_room = |&(kind, size): &(Purpose, usize)| kind == purpose && size + len <= self.limit;
        let block = self.sizes.iter().position(has_room).unwrap_or_else(|| {
            self.sizes.push((purpose, 0));
            self.sizes.len() - 1
        });
        let offset = self.sizes[block].1;
        self.sizes[block].1 += len;
        Place { block, offset, len }
    }
}
