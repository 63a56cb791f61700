//! Fills an arena with weights: in place on unified memory, and otherwise through staging buffers.

use std::sync::Arc;

use baton_gpu::upload::{self, Writable};
use baton_ir::{BackendError, Graph, WeightSource};

use crate::{
    arena::Arena,
    budget::Purpose,
    driver::{Buffer, CommandBuffer, Commands, Gpu, Range},
};

pub(crate) fn upload(
    gpu: &Arc<Gpu>,
    graph: &Graph,
    arena: &mut Arena,
    source: &dyn WeightSource,
) -> Result<(), BackendError> {
    if gpu.adapter.is_unified {
        return upload::fill(graph, &arena.places, source, &mut Mapped(&mut arena.blocks));
    }
    upload::fill_through_stages(graph, &arena.places, source, |len| {
        let (commands, buffer) = (Commands::new(gpu)?, Buffer::new(gpu, len, Purpose::Host)?);
        Ok(Stage { command_buffer: commands.allocate()?, commands, buffer })
    })
}

struct Mapped<'a>(&'a mut [Buffer]);

impl Writable<Range> for Mapped<'_> {
    fn reach(&mut self, to: Range) -> Result<&mut [u8], BackendError> {
        Ok(self.0.iter_mut().find_map(|block| block.bytes_mut(to)).expect("unified memory is mapped"))
    }
}

struct Stage {
    commands: Commands,
    command_buffer: CommandBuffer,
    buffer: Buffer,
}

impl upload::Stage<Range> for Stage {
    fn bytes(&mut self) -> &mut [u8] {
        self.buffer.bytes_mut(self.buffer.whole()).expect("host memory is mapped")
    }

    fn send(&mut self, copies: &[(usize, Range)]) -> Result<(), BackendError> {
        let whole = self.buffer.whole();
        self.commands.record(self.command_buffer, |recorder| {
            copies.iter().for_each(|&(offset, to)| recorder.copy(whole.part(offset, to.len), to));
        })?;
        self.commands.start([self.command_buffer])
    }

    fn wait(&mut self) -> Result<(), BackendError> {
        self.commands.wait()
    }
}
