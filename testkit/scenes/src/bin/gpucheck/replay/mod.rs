//! Recording on a real GPU: whether a replay gives what the GPU gave, and what the log costs.

mod cost;
mod specimens;

use std::ffi::CStr;

use anyhow::Result;
use crashtrace_scenes::Gpu;

use crate::Args;

pub fn run(args: &Args) -> Result<bool> {
    match &args.specimens {
        Some(folder) => specimens::run(args, folder),
        None => cost::run(args).map(|()| true),
    }
}

/// Under crashtrace with these settings, or with none of them without it.
fn open(args: &Args, settings: &[(&CStr, &str)]) -> Result<Gpu> {
    match settings {
        [] => args.open(false),
        _ => args.open_with(settings),
    }
}
