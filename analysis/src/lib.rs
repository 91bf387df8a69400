//! From a snapshot to a report.
#![forbid(unsafe_code)]
#![allow(dead_code, unused_imports)]

mod address;
mod bound;
mod objects;
mod report;
mod suspects;
mod wording;

use std::collections::HashSet;

use crashtrace_dump::{ShaderCode, Snapshot};

pub use report::*;

/// The hashes of the suspects' shaders, each once, those of the likeliest suspect first.
pub fn shaders_in_flight(snapshot: &Snapshot) -> Vec<String> {
    let execution = suspects::Execution::new(snapshot);
    let mut programs = vec![bound::Program::default(); execution.suspects.len()];
    bound::for_each_suspect(&execution, usize::MAX, |rank, command, bound| {
        programs[rank] = bound.program(command);
    });
    let (mut seen_programs, mut seen_hashes) = (HashSet::new(), HashSet::new());
    let distinct = programs.iter().filter(|it| seen_programs.insert(*it));
    distinct
        .flat_map(|program| program.shaders(&execution.objects))
        .filter_map(|shader| match &shader.code {
            ShaderCode::Spirv { hash } if seen_hashes.insert(hash) => Some(hash.clone()),
            _ => None,
        })
        .collect()
}
