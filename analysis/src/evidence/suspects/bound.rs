//! What was bound when a command ran, replayed from its command buffer.

use std::collections::{BTreeMap, HashMap};

use crashtrace_dump::{
    BindPoint, BufferBinding, Command, Descriptor, Detail, DynamicOffset, Effect, ObjectId,
    ShaderStage, ShaderUse, Work,
};

use super::{Class, Execution, Item};
use crate::evidence::objects::Objects;

// Each is far above what devices allow. They keep the work per suspect bounded.
const MAX_PUSH_BYTES: usize = 4096;
const MAX_SETS: u32 = 64;
const MAX_VERTEX_BINDINGS: u32 = 64;
const MAX_PUSHED_DESCRIPTORS: usize = 256;
const MAX_DYNAMIC_OFFSETS: usize = 256;

const BIND_POINTS: [BindPoint; 4] = [
    BindPoint::Graphics,
    BindPoint::Compute,
    BindPoint::RayTracing,
    BindPoint::Other,
];

#[derive(Clone)]
pub(crate) enum BoundSet<'a> {
    Allocated(ObjectId),
    /// By binding and element.
    Pushed(BTreeMap<(u32, u32), &'a Descriptor>),
}

#[derive(Clone, Default)]
struct Point<'a> {
    pipeline: Option<ObjectId>,
    sets: BTreeMap<u32, BoundSet<'a>>,
    /// By set, all those of the call that bound it.
    dynamic_offsets: BTreeMap<u32, &'a [DynamicOffset]>,
}

#[derive(Clone, Default)]
pub(crate) struct Bound<'a> {
    points: [Point<'a>; BIND_POINTS.len()],
    shader_objects: BTreeMap<ShaderStage, ObjectId>,
    /// `None`: never pushed.
    push_constants: [Vec<Option<u8>>; BIND_POINTS.len()],
    pub vertex_buffers: BTreeMap<u32, &'a BufferBinding>,
    /// With the size of one index in bytes.
    pub index_buffer: Option<(&'a BufferBinding, u32)>,
    pub uses_descriptor_memory: bool,
    heap: Option<ObjectId>,
    /// By bind point, a bit for each set that a command has bound, known to the layer or not.
    sets_given: [u64; BIND_POINTS.len()],
}

/// The pipelines and shader objects that a command runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub objects: Vec<ObjectId>,
    class: Option<Class>,
}

impl Program {
    /// One program for each of its objects.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let class = self.class;
        self.objects.iter().map(move |id| Self {
            objects: vec![*id],
            class,
        })
    }

    pub fn shaders<'a>(&self, objects: &Objects<'a>) -> impl Iterator<Item = &'a ShaderUse> {
        let details = self.objects.iter().filter_map(|id| objects.get(*id));
        let shaders = details.flat_map(|object| match &object.detail {
            Detail::Pipeline { shaders } => shaders.as_slice(),
            Detail::ShaderObject { shader } => std::slice::from_ref(shader),
            _ => &[],
        });
        shaders.filter(|shader| can_use(self.class, shader.stage))
    }
}

fn can_use(class: Option<Class>, stage: ShaderStage) -> bool {
    use ShaderStage::*;
    match class {
        Some(Class::Draw) => !matches!(stage, Task | Mesh),
        Some(Class::MeshDraw) => !matches!(
            stage,
            Vertex | TessellationControl | TessellationEvaluation | Geometry
        ),
        _ => true,
    }
}

fn point_of(stage: ShaderStage) -> BindPoint {
    use ShaderStage::*;
    match stage {
        Compute => BindPoint::Compute,
        RayGeneration | Intersection | AnyHit | ClosestHit | Miss | Callable => {
            BindPoint::RayTracing
        }
        Other => BindPoint::Other,
        _ => BindPoint::Graphics,
    }
}

fn stages_of(point: BindPoint) -> u64 {
    match point {
        BindPoint::Graphics => 0xdf,
        BindPoint::Compute => 0x20,
        BindPoint::RayTracing => 0x3f00,
        BindPoint::Other => !0x3fff,
    }
}

/// Where a descriptor's part of its buffer starts, with any dynamic offset. `None` if that is not known.
pub(crate) fn start_in_buffer(
    descriptor: &Descriptor,
    set: u32,
    dynamic_offsets: &[DynamicOffset],
) -> Option<u64> {
    if !descriptor.descriptor_type.ends_with("dynamic") {
        return Some(descriptor.offset);
    }
    let place = (set, descriptor.binding, descriptor.element);
    let mut all = dynamic_offsets.iter().take(MAX_DYNAMIC_OFFSETS);
    let dynamic = all.find(|it| (it.set, it.binding, it.element) == place)?;
    descriptor.offset.checked_add(dynamic.offset.into())
}

fn points_used(command: &Command) -> &'static [BindPoint] {
    match command.effect {
        Some(Effect::Action { work, .. }) => match work {
            Work::Draw => &BIND_POINTS[..1],
            Work::Dispatch => &BIND_POINTS[1..2],
            Work::TraceRays => &BIND_POINTS[2..3],
            Work::Generated => &BIND_POINTS,
            Work::Other if command.name.contains("Dispatch") => &BIND_POINTS[3..],
            _ => &[],
        },
        _ => &[],
    }
}

impl<'a> Bound<'a> {
    pub fn program(&self, command: &Command) -> Program {
        let mut objects = Vec::new();
        for point in points_used(command) {
            objects.extend(self.points[*point as usize].pipeline);
            let of_point = self
                .shader_objects
                .iter()
                .filter(|(stage, _)| point_of(**stage) == *point);
            objects.extend(of_point.map(|(_, id)| *id));
        }
        let class = match command.effect {
            Some(Effect::Action { work, .. }) => Some(Class::of(work, &command.name)),
            _ => None,
        };
        Program { objects, class }
    }

    pub fn sets(&self, command: &Command) -> impl Iterator<Item = (u32, &BoundSet<'a>)> {
        let points = points_used(command).iter();
        let sets = points.flat_map(|point| &self.points[*point as usize].sets);
        sets.map(|(index, set)| (*index, set))
    }

    /// The descriptor heap, if the command runs shaders.
    pub fn heap(&self, command: &Command) -> Option<ObjectId> {
        self.heap.filter(|_| !points_used(command).is_empty())
    }

    pub fn was_given(&self, command: &Command, set: u32) -> bool {
        set >= MAX_SETS
            || (points_used(command).iter()).any(|it| self.sets_given[*it as usize] >> set & 1 != 0)
    }

    /// Those of the call that bound this set.
    pub fn dynamic_offsets(&self, command: &Command, set: u32) -> &'a [DynamicOffset] {
        let mut points = points_used(command).iter();
        let found = points.find_map(|it| self.points[*it as usize].dynamic_offsets.get(&set));
        found.map_or(&[], |it| it)
    }

    pub fn start_of(&self, command: &Command, set: u32, descriptor: &Descriptor) -> Option<u64> {
        start_in_buffer(descriptor, set, self.dynamic_offsets(command, set))
    }

    pub fn push_constants(&self, command: &Command) -> &[Option<u8>] {
        let mut pushed = points_used(command)
            .iter()
            .map(|it| &self.push_constants[*it as usize]);
        pushed
            .find(|bytes| !bytes.is_empty())
            .map_or(&[], Vec::as_slice)
    }

    fn apply(&mut self, effect: &'a Effect) {
        match effect {
            Effect::BindPipeline {
                bind_point,
                pipeline,
            } => {
                self.points[*bind_point as usize].pipeline = *pipeline;
                self.shader_objects
                    .retain(|stage, _| point_of(*stage) != *bind_point);
            }
            Effect::BindShaders { shaders } => {
                for (stage, shader) in shaders {
                    self.points[point_of(*stage) as usize].pipeline = None;
                    match shader {
                        Some(shader) => self.shader_objects.insert(*stage, *shader),
                        None => self.shader_objects.remove(stage),
                    };
                }
            }
            Effect::PushConstants {
                stages,
                offset,
                data,
            } => self.push(stages.0, *offset as usize, &data.0),
            Effect::BindDescriptorSets {
                bind_points,
                first_set,
                sets,
                dynamic_offsets,
            } => {
                (self.uses_descriptor_memory, self.heap) = (false, None);
                for point in BIND_POINTS
                    .into_iter()
                    .filter(|it| bind_points.contains(it))
                {
                    let offsets = (*first_set..MAX_SETS)
                        .zip(sets)
                        .map(|it| (it.0, &dynamic_offsets[..]));
                    self.points[point as usize].dynamic_offsets.extend(offsets);
                    let bound = &mut self.points[point as usize].sets;
                    for (index, set) in (*first_set..MAX_SETS).zip(sets) {
                        self.sets_given[point as usize] |= 1 << index;
                        match set {
                            Some(set) => bound.insert(index, BoundSet::Allocated(*set)),
                            None => bound.remove(&index),
                        };
                    }
                }
            }
            Effect::PushDescriptors {
                bind_points,
                set,
                descriptors,
            } if *set < MAX_SETS => {
                for point in BIND_POINTS
                    .into_iter()
                    .filter(|it| bind_points.contains(it))
                {
                    self.points[point as usize].push_descriptors(*set, descriptors);
                }
            }
            Effect::BindDescriptorMemory => {
                self.uses_descriptor_memory = true;
                self.points.iter_mut().for_each(|point| point.sets.clear());
            }
            Effect::BindDescriptorHeap { heap } => {
                (self.uses_descriptor_memory, self.heap) = (false, Some(*heap));
                self.points.iter_mut().for_each(|point| point.sets.clear());
            }
            Effect::BindVertexBuffers {
                first_binding,
                buffers,
            } => {
                self.vertex_buffers
                    .extend((*first_binding..MAX_VERTEX_BINDINGS).zip(buffers));
            }
            Effect::BindIndexBuffer {
                buffer,
                index_bytes,
            } => self.index_buffer = Some((buffer, *index_bytes)),
            // Secondaries leave the primary's state undefined.
            Effect::Execute { .. } => *self = Self::default(),
            _ => {}
        }
    }

    fn push(&mut self, stages: u64, offset: usize, data: &[u8]) {
        let end = offset.saturating_add(data.len()).min(MAX_PUSH_BYTES);
        // Push data for descriptor heaps names no stages.
        let applies = |point: &BindPoint| stages == 0 || stages & stages_of(*point) != 0;
        for point in BIND_POINTS
            .into_iter()
            .filter(applies)
            .filter(|_| offset < end)
        {
            let bytes = &mut self.push_constants[point as usize];
            bytes.resize(bytes.len().max(end), None);
            for (byte, pushed) in bytes[offset..end].iter_mut().zip(data) {
                *byte = Some(*pushed);
            }
        }
    }
}

impl<'a> Point<'a> {
    fn push_descriptors(&mut self, set: u32, descriptors: &'a [Descriptor]) {
        let mut pushed = match self.sets.remove(&set) {
            Some(BoundSet::Pushed(earlier)) => earlier,
            _ => BTreeMap::new(),
        };
        for descriptor in descriptors {
            pushed.insert((descriptor.binding, descriptor.element), descriptor);
            if pushed.len() > MAX_PUSHED_DESCRIPTORS {
                pushed.pop_last();
            }
        }
        self.sets.insert(set, BoundSet::Pushed(pushed));
    }
}

/// Calls `visit` with each of the first `count` suspects that is a command: its rank, the command
/// and its state. Every command buffer is replayed once, so the order is not that of the ranks.
pub(crate) fn for_each_suspect<'a>(
    execution: &Execution<'a>,
    count: usize,
    mut visit: impl FnMut(usize, &'a Command, &Bound<'a>),
) {
    let mut places = Vec::new();
    for (rank, found) in execution.suspects.iter().enumerate().take(count) {
        if let Some(entry) = execution.entry(found)
            && let Item::Command { index, .. } = entry.item
        {
            places.push(((found.queue, entry.place.buffer), index, rank));
        }
    }
    places.sort_unstable();
    for group in places.chunk_by(|a, b| a.0 == b.0) {
        let (queue, buffer) = group[0].0;
        let commands = &execution.streams[queue].buffers[buffer].commands;
        let mut bound = Bound::default();
        let mut replayed = 0;
        for &(_, index, rank) in group {
            let effects = commands[replayed..index]
                .iter()
                .filter_map(|it| it.effect.as_ref());
            effects.for_each(|effect| bound.apply(effect));
            replayed = index;
            visit(rank, &commands[index], &bound);
        }
    }
}

/// The suspects' programs, each once and in order of rank, and the index of each suspect's.
pub(crate) fn distinct_programs(execution: &Execution) -> (Vec<Program>, Vec<usize>) {
    let mut by_rank = vec![Program::default(); execution.suspects.len()];
    for_each_suspect(execution, usize::MAX, |rank, command, bound| {
        by_rank[rank] = bound.program(command);
    });
    let mut programs = Vec::new();
    let mut known = HashMap::new();
    let index_of = |program| {
        *known
            .entry(program)
            .or_insert_with_key(|program: &Program| {
                programs.push(program.clone());
                programs.len() - 1
            })
    };
    let program_of = by_rank.into_iter().map(index_of).collect();
    (programs, program_of)
}

/// Calls `visit` with each command of a queue that can be a suspect, in order: its position, the command and its state.
pub(crate) fn for_each_action<'a>(
    stream: &super::Stream<'a>,
    mut visit: impl FnMut(usize, &'a Command, &Bound<'a>),
) {
    // Secondaries leave the primary's state undefined, so one state is enough.
    let (mut buffer, mut bound) = (usize::MAX, Bound::default());
    for (position, entry) in stream.entries.iter().enumerate() {
        let Some(command) = entry.command() else {
            continue;
        };
        if std::mem::replace(&mut buffer, entry.place.buffer) != buffer {
            bound = Bound::default();
        }
        if entry.class().is_some() {
            visit(position, command, &bound);
        }
        command.effect.iter().for_each(|effect| bound.apply(effect));
    }
}
