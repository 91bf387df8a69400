//! `VK_LAYER_crashtrace_sim`: a test layer that makes lavapipe look like a GPU with vendor markers,
//! fault reports and a second queue, and that stalls or loses the device where a test says.
//!
//! Every `unsafe extern "system"` function here relies on its caller keeping to the valid usage of
//! the Vulkan command that it implements. `docs/testing.md` lists the variables and the controls.
#![allow(non_snake_case, reason = "the loader's convention names the library")]

mod chain;
mod config;
mod control;
mod device;
mod driver;
mod executables;
mod fault;
mod hooks;
mod instance;
mod memory;
mod miscompile;
mod model;
mod queue;
mod recording;
mod submit;
mod waits;
