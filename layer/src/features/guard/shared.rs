//! What all guarded shaders of a device use.

use std::sync::Arc;

use ash::vk;
use crashtrace_guard::{CONTEXT_WORDS, logs, root};
use crashtrace_manifest::Values;

use super::arena::{Arena, Block};
use super::context::ContextSet;
use super::limits::Limits;
use crate::track::Context;

pub struct Shared {
    pub limits: Limits,
    pub arena: Arc<Arena>,
    /// At the arena's start, as tables are found by their distance after it.
    pub root: Block,
    /// `None` where a dump may hold no values.
    pub logs: Option<Block>,
    /// For a command that there is no room to describe.
    pub blank_context: Block,
    pub context: ContextSet,
}

impl Shared {
    pub fn new(device: Context) -> Result<Self, vk::Result> {
        let (limits, arena) = (Limits::query(&device), Arena::new(&device)?);
        let assemble = || {
            let zeros = |words| arena.store(device, &vec![0; words]);
            let no_room = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
            Ok(Self {
                root: zeros(root::WORDS).ok_or(no_room)?,
                blank_context: zeros(CONTEXT_WORDS).ok_or(no_room)?,
                logs: match device.instance.settings.values {
                    Values::None => None,
                    _ => Some(zeros(logs::WORDS).ok_or(no_room)?),
                },
                context: ContextSet::new(device.driver(), &limits, &arena)?,
                arena: Arc::clone(&arena),
                limits,
            })
        };
        // SAFETY: nothing uses the arena yet.
        assemble().inspect_err(|_| unsafe { arena.memory.destroy(&device) })
    }
}
