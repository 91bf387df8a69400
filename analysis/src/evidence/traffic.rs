//! The buffers that a command reads, and the commands that wrote to them before it.

use std::collections::HashMap;
use std::ops::Range;

use crashtrace_dump::{Command, Descriptor, Detail, Effect, ObjectId, ShaderCode, ShaderWrites};
use crashtrace_shaderdb::{AccessKind, Root};

use super::address::Span;
use super::arguments::{Arguments, object, plain_name};
use super::case::Case;
use super::objects::{Objects, resource};
use super::pointers::{Pointers, read_u64};
use super::suspects::Subject;
use super::suspects::bound::{Bound, BoundSet, for_each_action, for_each_suspect};
use super::uses::BindingUse;
use crate::model::Access;

/// The reads of this many suspects are followed, and this many of each.
const MAX_READERS: usize = 1024;
const MAX_READS: usize = 32;
/// Of the writes to one buffer, only the latest are tried.
const MAX_TRIED: usize = 64;
/// Each costs a walk of the address map.
const MAX_POINTERS: usize = 256;
const MAX_SHADER_WRITES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reader {
    Indirect,
    Index,
    Shader,
}

pub(crate) struct Read {
    pub rank: usize,
    pub by: Reader,
    pub buffer: ObjectId,
    /// `None` where the part is not known.
    pub range: Option<Range<u64>>,
}

pub(crate) struct Write<'a> {
    pub queue: usize,
    pub position: usize,
    pub range: Option<Range<u64>>,
    /// `None` for a transfer.
    pub shader: Option<&'a ShaderWrites>,
    pub pipeline: Option<ObjectId>,
}

pub(crate) struct Traffic<'a> {
    /// In order of rank, and then of `Reader`.
    pub reads: Vec<Read>,
    /// Each list in order of queue and position.
    writes: HashMap<ObjectId, Vec<Write<'a>>>,
    /// The shaders that write through addresses, and so may write anywhere, in the same order.
    pub pointer_writes: Vec<Write<'a>>,
    /// The rank of each suspect, by its queue and position.
    ranks: HashMap<(usize, usize), usize>,
}

fn span(start: u64, length: Option<u64>) -> Option<Range<u64>> {
    Some(start..start.saturating_add(length.unwrap_or(u64::MAX)))
}

impl<'a> Traffic<'a> {
    pub fn of(case: &Case<'a>) -> Self {
        let suspects = case.execution.suspects.iter().enumerate();
        let ranks = suspects.filter_map(|(rank, it)| match it.subject {
            Subject::Command(position) => Some(((it.queue, position), rank)),
            Subject::Wait(_) => None,
        });
        let mut traffic = Self {
            ranks: ranks.collect(),
            reads: reads(case),
            writes: HashMap::new(),
            pointer_writes: Vec::new(),
        };
        let summaries = case
            .snapshot
            .shader_writes
            .iter()
            .map(|it| ((it.hash.as_str(), it.entry_point.as_str()), it))
            .collect();
        let mut finder = WriteFinder {
            case,
            summaries,
            by_pipeline: HashMap::new(),
            slots: Slots::default(),
            pointers_left: MAX_POINTERS,
            writes_left: MAX_SHADER_WRITES,
        };
        for (queue, stream) in case.execution.streams.iter().enumerate() {
            for_each_action(stream, |position, command, bound| {
                let mut add = |buffer: Option<ObjectId>, range, shader, pipeline| {
                    let write = Write {
                        queue,
                        position,
                        range,
                        shader,
                        pipeline,
                    };
                    match buffer {
                        Some(buffer) => traffic.writes.entry(buffer).or_default().push(write),
                        None => traffic.pointer_writes.push(write),
                    }
                };
                if let Some(buffer) = object(case.objects(), command, "dstBuffer") {
                    transferred(command)
                        .into_iter()
                        .for_each(|range| add(Some(buffer.id), range, None, None));
                }
                finder.find(command, bound, &mut add);
            });
        }
        traffic
    }

    /// The latest on the reader's own queue, or else one on another queue that was submitted before.
    pub fn last_write(&self, case: &Case, read: &Read) -> Option<&Write<'a>> {
        let all = self.writes.get(&read.buffer)?;
        earlier(case, all, read.rank).find(|it| it.overlaps(&read.range))
    }

    /// Whether another suspect writes there, so that the dump may hold older or newer data than this one read.
    pub fn may_be_rewritten(
        &self,
        rank: usize,
        buffer: ObjectId,
        range: &Option<Range<u64>>,
    ) -> bool {
        let is_other = |it: &Write| {
            self.ranks
                .get(&(it.queue, it.position))
                .is_some_and(|other| *other != rank)
        };
        let mut all = self
            .writes
            .get(&buffer)
            .into_iter()
            .flatten()
            .take(MAX_READERS * MAX_TRIED);
        all.any(|it| it.overlaps(range) && is_other(it))
    }
}

impl Write<'_> {
    fn overlaps(&self, range: &Option<Range<u64>>) -> bool {
        match (&self.range, range) {
            (Some(written), Some(read)) => written.start < read.end && read.start < written.end,
            _ => true,
        }
    }
}

/// Those of `writes` that come before a suspect, the latest first.
pub(crate) fn earlier<'w, 'a>(
    case: &Case,
    writes: &'w [Write<'a>],
    rank: usize,
) -> impl Iterator<Item = &'w Write<'a>> {
    let suspect = case.execution.suspects[rank];
    let position = match suspect.subject {
        Subject::Command(position) => position,
        Subject::Wait(_) => 0,
    };
    let before =
        &writes[..writes.partition_point(|it| (it.queue, it.position) < (suspect.queue, position))];
    let own = before
        .iter()
        .rev()
        .take(MAX_TRIED)
        .take_while(move |it| it.queue == suspect.queue);
    let serial = case.submission_of(rank).serial;
    let is_older = move |it: &&Write| {
        it.queue != suspect.queue
            && case.execution.streams[it.queue]
                .submission_at(it.position)
                .serial
                < serial
    };
    own.chain(writes.iter().rev().take(MAX_TRIED).filter(is_older))
}

/// The parts of its `dstBuffer` that a command writes.
fn transferred(command: &Command) -> Vec<Option<Range<u64>>> {
    let arguments = Arguments::of(command);
    let range = |of: Arguments, size| span(of.number("dstOffset")?, Some(of.number(size)?));
    let mut regions = Vec::from_iter(arguments.list("pRegions").map(|it| range(it, "size")));
    match plain_name(command) {
        "FillBuffer" => regions.push(range(arguments, "size")),
        "UpdateBuffer" => regions.push(range(arguments, "dataSize")),
        _ if arguments.number("regionCount") != Some(regions.len() as u64) => regions.push(None),
        _ => {}
    }
    regions
}

/// The first descriptor of each binding, by set.
#[derive(Default)]
pub(crate) struct Slots<'a>(HashMap<ObjectId, HashMap<u32, &'a Descriptor>>);

impl<'a> Slots<'a> {
    pub fn first(
        &mut self,
        objects: &Objects<'a>,
        command: &Command,
        bound: &Bound<'a>,
        (set, binding): (u32, u32),
    ) -> Option<&'a Descriptor> {
        let of_set = |id| match objects.get(id).map(|it| &it.detail) {
            Some(Detail::DescriptorSet { descriptors, .. }) => descriptors
                .iter()
                .rev()
                .map(|it| (it.binding, it))
                .collect(),
            _ => HashMap::new(),
        };
        match bound.sets(command).find(|it| it.0 == set)?.1 {
            BoundSet::Pushed(pushed) => pushed
                .range((binding, 0)..=(binding, u32::MAX))
                .next()
                .map(|it| *it.1),
            BoundSet::Allocated(id) => self
                .0
                .entry(*id)
                .or_insert_with(|| of_set(*id))
                .get(&binding)
                .copied(),
        }
    }

    /// With the part of it that is bound. `None` for an array, or for what is no buffer.
    fn buffer(
        &mut self,
        objects: &Objects<'a>,
        command: &Command,
        bound: &Bound<'a>,
        place @ (set, _): (u32, u32),
    ) -> Option<(ObjectId, Option<Range<u64>>)> {
        let descriptor = self.first(objects, command, bound, place)?;
        let buffer = objects
            .get(descriptor.resource?)
            .filter(|it| matches!(it.detail, Detail::Buffer(_)) && !descriptor.may_be_unused)?;
        let length = descriptor
            .range
            .or(resource(buffer)?.size.checked_sub(descriptor.offset));
        let start = bound.start_of(command, set, descriptor);
        let range = start.and_then(|start| span(start, length));
        Some((buffer.id, range))
    }
}

struct WriteFinder<'c, 'a> {
    case: &'c Case<'a>,
    summaries: HashMap<(&'a str, &'a str), &'a ShaderWrites>,
    by_pipeline: HashMap<ObjectId, Vec<&'a ShaderWrites>>,
    slots: Slots<'a>,
    pointers_left: usize,
    writes_left: usize,
}

impl<'a> WriteFinder<'_, 'a> {
    fn find(
        &mut self,
        command: &Command,
        bound: &Bound<'a>,
        add: &mut impl FnMut(
            Option<ObjectId>,
            Option<Range<u64>>,
            Option<&'a ShaderWrites>,
            Option<ObjectId>,
        ),
    ) {
        if self.summaries.is_empty() {
            return;
        }
        let objects = self.case.objects();
        for part in bound.program(command).parts() {
            let pipeline = part.objects[0];
            let shaders = self.by_pipeline.entry(pipeline).or_insert_with(|| {
                let summary = |it: &'a crashtrace_dump::ShaderUse| match &it.code {
                    ShaderCode::Spirv { hash } => self
                        .summaries
                        .get(&(hash.as_str(), it.entry_point.as_str()))
                        .copied(),
                    _ => None,
                };
                part.shaders(objects)
                    .filter_map(summary)
                    .take(MAX_READS)
                    .collect()
            });
            for shader in shaders.iter().copied() {
                let cost = 1 + shader.bindings.len() + shader.pushed_pointers.len();
                let Some(left) = self.writes_left.checked_sub(cost) else {
                    return;
                };
                self.writes_left = left;
                for (buffer, range) in shader
                    .bindings
                    .iter()
                    .filter_map(|it| self.slots.buffer(objects, command, bound, *it))
                {
                    add(Some(buffer), range, Some(shader), Some(pipeline));
                }
                let pointers = shader
                    .pushed_pointers
                    .iter()
                    .filter_map(|it| read_u64(bound.push_constants(command), *it as usize));

                for pointer in pointers {
                    self.pointers_left = self.pointers_left.saturating_sub(1);
                    let owner =
                        (self.pointers_left > 0).then(|| self.case.map.owner(Span::at(pointer)));
                    owner
                        .flatten()
                        .inspect(|it| add(Some(it.object.id), None, Some(shader), Some(pipeline)));
                }
                if shader.has_other_pointers || !shader.pushed_pointers.is_empty() {
                    add(None, None, Some(shader), Some(pipeline));
                }
            }
        }
    }
}

fn reads(case: &Case) -> Vec<Read> {
    let read_only = |program: &(_, Vec<usize>)| {
        let sites = BindingUse::of(case, &program.1).sites.into_iter();
        let only_reads = |sites: &[(_, AccessKind)]| {
            !sites.is_empty() && sites.iter().all(|it| it.1 == AccessKind::Read)
        };
        let mut bindings = Vec::from_iter(sites.filter(|it| only_reads(&it.1)).map(|it| it.0));
        bindings.sort_unstable();
        bindings.truncate(MAX_READS);
        bindings
    };
    let by_program = Vec::from_iter(case.programs.iter().map(read_only));
    let (mut reads, mut slots) = (Vec::new(), Slots::default());
    for_each_suspect(&case.execution, MAX_READERS, |rank, command, bound| {
        let mut add = |by, found: Option<(ObjectId, Option<Range<u64>>)>| {
            reads.extend(found.map(|(buffer, range)| Read {
                rank,
                by,
                buffer,
                range,
            }))
        };
        add(Reader::Indirect, records(command));
        add(Reader::Indirect, draw_count(case, command));
        add(Reader::Index, indices(command, bound));
        for binding in &by_program[case.program_of[rank]] {
            add(
                Reader::Shader,
                slots.buffer(case.objects(), command, bound, *binding),
            );
        }
    });
    let pointers = Pointers::new(case, Access::Read);
    for pointer in pointers
        .all
        .iter()
        .filter(|it| pointers.is_dereferenced(it))
        .take(MAX_POINTERS)
    {
        let owner = case.map.owner(Span::at(pointer.value));
        reads.extend(owner.map(|it| Read {
            rank: pointer.ranks[0],
            by: Reader::Shader,
            buffer: it.object.id,
            range: None,
        }));
    }
    reads.sort_by_key(|it| (it.rank, it.by));
    reads
}

/// The records of an indirect command.
pub(crate) fn records(command: &Command) -> Option<(ObjectId, Option<Range<u64>>)> {
    let Some(Effect::Action {
        indirect: Some(indirect),
        ..
    }) = &command.effect
    else {
        return None;
    };
    let arguments = Arguments::of(command);
    let count = arguments
        .number("drawCount")
        .or(arguments.number("maxDrawCount"))
        .unwrap_or(1);
    let length = count
        .checked_sub(1)?
        .saturating_mul(arguments.number("stride").unwrap_or(0))
        .saturating_add(4 * indirect.layout.words() as u64);
    Some((
        indirect.buffer?,
        arguments
            .number("offset")
            .and_then(|it| span(it, Some(length))),
    ))
}

/// The word in which an indirect command finds the number of its records.
pub(crate) fn draw_count(case: &Case, command: &Command) -> Option<(ObjectId, Option<Range<u64>>)> {
    let buffer = object(case.objects(), command, "countBuffer")?;
    let offset = Arguments::of(command).number("countBufferOffset")?;
    Some((buffer.id, span(offset, Some(4))))
}

fn indices(command: &Command, bound: &Bound) -> Option<(ObjectId, Option<Range<u64>>)> {
    let (binding, size) = bound
        .index_buffer
        .filter(|_| command.name.contains("Indexed"))?;
    let [first, count] = ["firstIndex", "indexCount"].map(|it| {
        Arguments::of(command)
            .number(it)
            .map(|it| it.saturating_mul(size.into()))
    });
    Some((
        binding.buffer?,
        first.and_then(|it| span(binding.offset.saturating_add(it), count)),
    ))
}

/// Whether data from memory decides where a suspect's shaders read or write, or how long they run.
pub(crate) fn is_steered_by_memory(case: &Case, rank: usize) -> bool {
    let codes = case
        .shaders_of(rank)
        .iter()
        .filter_map(|it| case.shaders[*it].code.as_ref());
    codes.take(16).map(|it| &it.analysis).any(|code| {
        let origins = || {
            code.pointer_accesses
                .iter()
                .flat_map(|it| it.origins.iter().map(move |origin| (it, origin)))
        };
        let is_loaded =
            origins().any(|(_, origin)| !matches!(origin.root, Root::PushConstant { .. }));
        let reads = code
            .pointer_accesses
            .iter()
            .filter(|it| it.kind == AccessKind::Read)
            .count()
            + code
                .descriptor_accesses
                .iter()
                .filter(|it| it.kind == AccessKind::Read)
                .count();
        // An index that the dispatch does not limit, in a shader that reads something else too.
        let any_launch = crashtrace_shaderdb::Launch {
            groups: Some([1; 3]),
            push_words: vec![Some(1); 64],
        };
        let is_indexed = origins().any(|(access, origin)| {
            origin.offset.is_none()
                && access.reach.highest_offset(&any_launch).is_none()
                && reads > usize::from(access.kind == AccessKind::Read)
        });
        is_loaded || is_indexed || code.loops.iter().any(|it| it.reads_memory)
    })
}
