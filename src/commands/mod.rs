//! One module for each command. They use `render` and `loader`, which know nothing of them.

pub mod bundle;
pub mod completions;
pub mod debug;
pub mod demo;
pub mod doctor;
pub mod extract;
pub mod install;
pub mod profile;
pub mod report;
pub mod run;
pub mod shaders;
pub mod triage;
pub mod upload;
mod worker;
