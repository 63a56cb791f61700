//! Records command buffers, submits them and waits.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use baton_gpu::PATIENCE;
use baton_ir::BackendError;

use super::{Gpu, Pipeline, Range, Timestamps};
use crate::error::failed;

/// Belongs to the [`Commands`] that made it.
#[derive(Clone, Copy)]
pub(crate) struct CommandBuffer(vk::CommandBuffer);

/// A pool of command buffers, of which one list runs at a time. It must be dropped before the buffers that they use.
pub(crate) struct Commands {
    gpu: Arc<Gpu>,
    pool: vk::CommandPool,
    fence: vk::Fence,
    running: u32,
}

impl Commands {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Commands, BackendError> {
        let mut commands =
            Commands { gpu: gpu.clone(), pool: Default::default(), fence: Default::default(), running: 0 };
        let flags = vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER;
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(gpu.queue_family).flags(flags);
        // SAFETY: both descriptions are valid.
        unsafe {
            commands.pool = gpu.api.create_command_pool(&pool, None).map_err(failed("make a command pool"))?;
            commands.fence = gpu.api.create_fence(&Default::default(), None).map_err(failed("make a fence"))?;
        }
        Ok(commands)
    }

    pub fn allocate(&self) -> Result<CommandBuffer, BackendError> {
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
        // SAFETY: the pool is used by one thread at a time.
        let buffers = unsafe { self.gpu.api.allocate_command_buffers(&info) };
        Ok(CommandBuffer(buffers.map_err(failed("make a command buffer"))?[0]))
    }

    /// Replaces what the buffer held.
    pub fn record(&self, buffer: CommandBuffer, write: impl FnOnce(&Recorder)) -> Result<(), BackendError> {
        self.gpu.check()?;
        assert_eq!(self.running, 0, "a command buffer is recorded while work runs");
        let (api, CommandBuffer(buffer)) = (&self.gpu.api, buffer);
        // SAFETY: none of this pool's buffers is running.
        unsafe { api.begin_command_buffer(buffer, &Default::default()) }.map_err(failed("begin recording"))?;
        write(&Recorder { api, buffer });
        // SAFETY: it is being recorded.
        unsafe { api.end_command_buffer(buffer) }.map_err(failed("record commands"))
    }

    /// Submits each buffer by itself, so that a watchdog times each by itself.
    pub fn start(&mut self, buffers: impl IntoIterator<Item = CommandBuffer>) -> Result<(), BackendError> {
        self.wait()?;
        let (queue, mut buffers) = (self.gpu.queue(), buffers.into_iter().peekable());
        while let Some(CommandBuffer(buffer)) = buffers.next() {
            let fence = if buffers.peek().is_none() { self.fence } else { vk::Fence::null() };
            let submission = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&buffer));
            // SAFETY: the queue is locked, the fence is unsignalled, and the buffer is recorded and not running.
            unsafe { self.gpu.api.queue_submit(*queue, &[submission], fence) }.map_err(|cause| self.gpu.lose(cause))?;
            self.running += 1;
        }
        Ok(())
    }

    pub fn wait(&mut self) -> Result<(), BackendError> {
        self.gpu.check()?;
        if self.running > 0 {
            let (api, fences) = (&self.gpu.api, [self.fence]);
            let timeout = (PATIENCE * std::mem::take(&mut self.running)).as_nanos() as u64;
            // SAFETY: the fence was submitted, and is reset only once it is signalled.
            let ended = unsafe { api.wait_for_fences(&fences, true, timeout).and_then(|()| api.reset_fences(&fences)) };
            ended.map_err(|cause| self.gpu.lose(cause))?;
        }
        Ok(())
    }

    pub fn run(&mut self, buffers: impl IntoIterator<Item = CommandBuffer>) -> Result<(), BackendError> {
        self.start(buffers)?;
        self.wait()
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        if self.wait().is_ok() {
            // SAFETY: nothing is running.
            unsafe {
                self.gpu.api.destroy_fence(self.fence, None);
                self.gpu.api.destroy_command_pool(self.pool, None);
            }
        }
    }
}

/// A command buffer that is being recorded.
pub(crate) struct Recorder<'a> {
    api: &'a ash::Device,
    buffer: vk::CommandBuffer,
}

impl Recorder<'_> {
    /// The ranges have one length, and don't overlap.
    pub fn copy(&self, from: Range, to: Range) {
        assert_eq!(from.len, to.len);
        if from.len > 0 {
            let copy =
                vk::BufferCopy { src_offset: from.offset as u64, dst_offset: to.offset as u64, size: to.len as u64 };
            // SAFETY: ranges lie within their buffers.
            unsafe { self.api.cmd_copy_buffer(self.buffer, from.buffer, to.buffer, &[copy]) }
        }
    }

    /// Runs `count` workgroups along each axis, from `first`.
    pub fn dispatch(&self, pipeline: Pipeline, arguments: &[u8], first: [u32; 3], count: [u32; 3]) {
        // SAFETY: the arguments fit the layout. The addresses among them are of buffers that sizing made large enough
        // for any batch that passes its check.
        unsafe {
            self.api.cmd_bind_pipeline(self.buffer, vk::PipelineBindPoint::COMPUTE, pipeline.handle);
            self.api.cmd_push_constants(self.buffer, pipeline.layout, vk::ShaderStageFlags::COMPUTE, 0, arguments);
            self.api.cmd_dispatch_base(self.buffer, first[0], first[1], first[2], count[0], count[1], count[2]);
        }
    }

    /// Later kernels see what earlier kernels wrote.
    pub fn kernel_barrier(&self) {
        let stages = [Stage::COMPUTE_SHADER; 2];
        self.barrier(stages, [Access::SHADER_WRITE, Access::SHADER_READ | Access::SHADER_WRITE]);
    }

    /// Later kernels, copies and the host see what earlier kernels and copies wrote.
    pub fn full_barrier(&self) {
        let (stages, writes) = (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE);
        let reads = Access::SHADER_READ | Access::TRANSFER_READ | Access::HOST_READ;
        self.barrier([stages, stages | Stage::HOST], [writes, writes | reads]);
    }

    fn barrier(&self, [before, after]: [Stage; 2], [written, used]: [Access; 2]) {
        let memory = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(used)];
        // SAFETY: a compute queue has these stages.
        unsafe { self.api.cmd_pipeline_barrier(self.buffer, before, after, Default::default(), &memory, &[], &[]) }
    }

    /// Copies one after another, and notes the start and then the end of each.
    pub fn timed_copies(&self, copies: impl Iterator<Item = (Range, Range)>, timestamps: &Timestamps) {
        self.full_barrier();
        self.timestamp(timestamps, 0);
        for (nth, (from, to)) in copies.enumerate() {
            self.copy(from, to);
            self.full_barrier();
            self.timestamp(timestamps, nth + 1);
        }
    }

    /// Notes when everything before it has ended.
    pub fn timestamp(&self, timestamps: &Timestamps, nth: usize) {
        assert!(nth < timestamps.count);
        // SAFETY: the query exists, and is reset before it is written.
        unsafe {
            self.api.cmd_reset_query_pool(self.buffer, timestamps.pool, nth as u32, 1);
            self.api.cmd_write_timestamp(self.buffer, Stage::BOTTOM_OF_PIPE, timestamps.pool, nth as u32);
        }
    }
}
