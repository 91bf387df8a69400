//! Everything that a verdict may look at.

use std::borrow::Cow;
use std::collections::HashMap;

use crashtrace_dump::{
    Dump, MarkerBackend, MarkerEffect, ShaderCode, ShaderUse, Snapshot, SubmissionKind,
};
use crashtrace_shaderdb::Site;

use super::address::AddressMap;
use super::objects::Objects;
use super::shaders::{Shader, Sources};
use super::suspects::bound::{Program, distinct_programs};
use super::suspects::{Execution, guarded};
use super::traced::{TracedFinding, trace_findings};
use crate::options::Options;
use crate::wording::clipped;

/// The code of this many shaders is read, those of the likeliest suspects first.
const MAX_SHADERS_READ: usize = 256;
/// Over all programs. Only a made-up snapshot, which puts one huge pipeline into each, gets here.
const MAX_SHADER_USES: usize = 1 << 22;
/// Each program gets its own tables of its shaders' accesses. Past this many entries in all,
/// further programs count as ones whose code is missing.
const MAX_ACCESSES: usize = 1 << 23;

/// An instruction of one of `Case::shaders`.
pub(crate) type ShaderSite = (usize, Site);

/// A suspect is named by its *rank*: its index in `execution.suspects`.
pub(crate) struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub execution: Execution<'a>,
    pub map: AddressMap<'a>,
    pub shaders: Vec<Shader<'a>>,
    /// Each with its indices into `shaders`.
    pub programs: Vec<(Program, Vec<usize>)>,
    /// By rank, an index into `programs`.
    pub program_of: Vec<usize>,
    /// What guards found, the most telling first.
    pub traced_findings: Vec<TracedFinding<'a>>,
    /// Worked out when `values()` is first called.
    pub(super) values: std::cell::OnceCell<super::values::Values>,
}

impl<'a> Case<'a> {
    /// With more shaders than can be read, `likeliest` orders the programs of the case without code.
    pub fn new(dump: &'a Dump, options: &'a Options, likeliest: fn(&Case) -> Vec<usize>) -> Self {
        let (snapshot, sources) = (&dump.snapshot, Sources::new(dump, options));
        let by_rank = Self::without_code(snapshot);
        let order = match by_rank.shaders.len() > MAX_SHADERS_READ {
            true => likeliest(&by_rank),
            false => (0..by_rank.programs.len()).collect(),
        };
        let programs = by_rank.programs.into_iter().map(|it| it.0).collect();
        let parts = (programs, by_rank.program_of);
        Self::reading(by_rank.execution, by_rank.map, parts, order, |usage| {
            sources.load(usage)
        })
    }

    /// How long ago the oldest of the unfinished work was submitted.
    pub fn oldest_submit_ms(&self) -> Option<u64> {
        let submissions = self.snapshot.submissions();
        submissions.map(|it| it.submitted_ms_ago).max()
    }

    pub fn without_code(snapshot: &'a Snapshot) -> Self {
        let execution = Execution::new(snapshot);
        let map = AddressMap::new(snapshot, &execution.objects);
        let parts = distinct_programs(&execution);
        let order = (0..parts.0.len()).collect();
        Self::reading(execution, map, parts, order, Shader::unread)
    }

    /// Loads the shaders of the programs in this order, while there is room.
    fn reading(
        execution: Execution<'a>,
        map: AddressMap<'a>,
        (programs, program_of): (Vec<Program>, Vec<usize>),
        order: Vec<usize>,
        load: impl Fn(Cow<'a, ShaderUse>) -> Shader<'a>,
    ) -> Self {
        let snapshot = execution.snapshot;
        let findings = guarded::findings(snapshot);
        let mut shaders = Vec::new();
        let mut known = HashMap::new();
        let mut room_for_accesses = MAX_ACCESSES;
        let mut index_of = |usage: &'a ShaderUse| {
            let code = match &usage.code {
                ShaderCode::Spirv { hash } => Ok(hash),
                _ => Err(std::ptr::from_ref(usage)),
            };
            let has_room = room_for_accesses > 0;
            let index = *known
                .entry((code, usage.stage, &usage.entry_point, has_room))
                .or_insert_with(|| {
                    let is_wanted = shaders.len() < MAX_SHADERS_READ
                        || findings.iter().any(|it| guarded::is_shader_of(it, usage));
                    shaders.push(match has_room && is_wanted {
                        true => load(Cow::Borrowed(usage)),
                        false => Shader::unread(Cow::Borrowed(usage)),
                    });
                    shaders.len() - 1
                });
            let accesses = shaders[index].code.as_ref().map_or(0, |it| {
                it.analysis.pointer_accesses.len() + it.analysis.descriptor_accesses.len()
            });
            room_for_accesses = room_for_accesses.saturating_sub(accesses);
            index
        };
        let mut room = MAX_SHADER_USES;
        let mut programs: Vec<_> = programs.into_iter().map(|it| (it, Vec::new())).collect();
        for at in order {
            let (program, indices) = &mut programs[at];
            indices.extend(
                program
                    .shaders(&execution.objects)
                    .take(room)
                    .map(&mut index_of),
            );
            room -= indices.len();
        }
        let traced_findings = trace_findings(&execution, load, &mut shaders);
        Self {
            snapshot,
            execution,
            map,
            shaders,
            programs,
            program_of,
            traced_findings,
            values: Default::default(),
        }
    }

    pub fn objects(&self) -> &Objects<'a> {
        &self.execution.objects
    }

    pub fn shaders_of(&self, rank: usize) -> &[usize] {
        &self.programs[self.program_of[rank]].1
    }

    pub fn submission_of(&self, rank: usize) -> &'a crashtrace_dump::Submission {
        let execution = &self.execution;
        execution.submission(execution.batch_of(&execution.suspects[rank]))
    }

    pub fn command_of(&self, rank: usize) -> Option<&'a crashtrace_dump::Command> {
        self.execution
            .entry(&self.execution.suspects[rank])?
            .command()
    }

    pub fn command_name(&self, rank: usize) -> String {
        match (self.command_of(rank), self.submission_of(rank).kind) {
            (Some(command), _) => clipped(&command.name),
            (None, SubmissionKind::Submit) => "vkQueueSubmit".into(),
            (None, SubmissionKind::BindSparse) => "vkQueueBindSparse".into(),
            (None, SubmissionKind::Present) => "vkQueuePresentKHR".into(),
        }
    }

    pub fn labels_of(&self, rank: usize, max_depth: usize) -> Vec<String> {
        let found = &self.execution.suspects[rank];
        let stream = &self.execution.streams[found.queue];
        let label = match self.execution.entry(found) {
            Some(entry) => entry.place.label,
            None => stream.batches[self.execution.batch_of(found).batch].label,
        };
        stream.labels.path(label, max_depth)
    }

    /// Whether `markers=sync` would tell any of these suspects apart. Not all markers can go inside a pass.
    pub fn can_markers_separate(&self, ranks: &[usize]) -> bool {
        let place = |rank: &usize| {
            let found = &self.execution.suspects[*rank];
            let is_unit = self.snapshot.queues[found.queue].backend == MarkerBackend::Portable
                || self.snapshot.device.rules().markers == MarkerEffect::Replayed;
            Some((
                found.queue,
                self.execution
                    .entry(found)?
                    .place
                    .pass
                    .filter(|_| is_unit)?,
            ))
        };
        let first = ranks.first().and_then(place);
        self.snapshot.settings.markers != "sync"
            && (first.is_none() || ranks.iter().any(|it| place(it) != first))
    }

    /// The suspects that share the first one's reason to be one.
    pub fn leaders(&self) -> Vec<usize> {
        let suspects = &self.execution.suspects;
        let is_leader = |rank: &usize| suspects[*rank].tier == suspects[0].tier;
        (0..suspects.len()).take_while(is_leader).collect()
    }
}
