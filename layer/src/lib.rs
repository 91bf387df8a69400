//! The Vulkan layer. It only observes; at a crash it hands a snapshot to `crashtrace_analysis`.
//!
//! Every hook is `unsafe` with one contract: its caller keeps Vulkan's valid usage for that call.
//! `SAFETY` comments that say "valid usage" rest on it.
#![allow(
    non_snake_case,
    reason = "the loader finds the library and its entry point by name"
)]

#[cfg(not(target_endian = "little"))]
compile_error!("arguments and chains are read as little-endian words");

mod chain;
mod crash;
mod device;
mod entry;
mod ffi;
mod generated;
mod guard;
mod health;
mod hooks;
mod instance;
mod log;
mod markers;
mod objects;
mod os;
mod profile;
mod queues;
mod record;
mod registry;
mod sdk;
mod threads;
