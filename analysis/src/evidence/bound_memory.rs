//! What a suspect's shaders read: from a binding or an address to the words of a buffer.

use std::collections::HashMap;

use crashtrace_dump::{
    Command, Descriptor, Detail, DynamicOffset, Effect, IndirectLayout, ObjectId,
};
use crashtrace_shaderdb::run::{Grid, Memory, Space};

use super::address::Span;
use super::case::Case;
use super::launches::groups_of;
use super::objects::resource;
use super::suspects::bound::{Bound, BoundSet, start_in_buffer};

/// Buffers may overlap, so this many that start before an address are tried.
const MAX_ALIASES: usize = 16;

/// A buffer, and an offset in it that is a multiple of 4.
pub(crate) type Word = (ObjectId, u64);

/// What one suspect gives to its shaders.
pub(crate) struct Arguments<'a> {
    pub grid: Grid,
    push_constants: Vec<Option<u8>>,
    sets: Vec<(u32, BoundSet<'a>, &'a [DynamicOffset])>,
}

impl<'a> Arguments<'a> {
    pub fn new(command: &Command, bound: &Bound<'a>) -> Self {
        let with_offsets = |(index, set): (u32, &BoundSet<'a>)| {
            (index, set.clone(), bound.dynamic_offsets(command, index))
        };
        Self {
            grid: grid_of(command).unwrap_or_default(),
            push_constants: bound.push_constants(command).to_vec(),
            sets: bound.sets(command).map(with_offsets).collect(),
        }
    }

    /// Such a command runs no shader. One that is indirect may have, with what its memory held then.
    pub fn is_empty(command: &Command) -> bool {
        let counts = [
            "groupCountX",
            "groupCountY",
            "groupCountZ",
            "vertexCount",
            "indexCount",
            "instanceCount",
            "drawCount",
        ];
        counts.iter().any(|it| {
            command
                .arguments
                .get(it)
                .is_some_and(|it| it.as_u64() == Some(0))
        })
    }

    /// Roughly, its memory.
    pub fn bytes(&self) -> usize {
        let pushed = self.sets.iter().map(|it| match &it.1 {
            BoundSet::Pushed(descriptors) => 2 + descriptors.len(),
            _ => 2,
        });
        100 + self.push_constants.len() * 2 + pushed.sum::<usize>() * 32
    }
}

fn grid_of(command: &Command) -> Option<Grid> {
    if let Some(Effect::Action {
        indirect: Some(indirect),
        ..
    }) = &command.effect
    {
        return match (indirect.layout, &indirect.words[..]) {
            (IndirectLayout::Dispatch, &[x, y, z]) => Some(Grid::Groups([x, y, z])),
            (IndirectLayout::Draw, &[vertices, instances, first_vertex, first]) => {
                Some(Grid::Draw {
                    vertices: Some((first_vertex, vertices)),
                    instances: (first, instances),
                })
            }
            (IndirectLayout::DrawIndexed, &[_, instances, _, _, first]) => Some(Grid::Draw {
                vertices: None,
                instances: (first, instances),
            }),
            _ => None,
        };
    }
    let number = |name| u32::try_from(command.arguments.get(name)?.as_u64()?).ok();
    match command.name.as_str() {
        "vkCmdDispatch" => groups_of(command).map(Grid::Groups),
        "vkCmdDraw" | "vkCmdDrawIndexed" => Some(Grid::Draw {
            vertices: number("firstVertex").zip(number("vertexCount")),
            instances: (number("firstInstance")?, number("instanceCount")?),
        }),
        _ => None,
    }
}

/// The buffers of a case, and their words as far as they can be had.
pub(crate) struct Buffers<'c, 'a> {
    case: &'c Case<'a>,
    word: &'c mut dyn FnMut(Word) -> Option<u32>,
    /// The live ones, by address.
    by_address: Vec<(Span, ObjectId)>,
    /// By set, then by binding and element.
    descriptors: HashMap<ObjectId, HashMap<(u32, u32), &'a Descriptor>>,
}

impl<'c, 'a> Buffers<'c, 'a> {
    pub fn new(case: &'c Case<'a>, word: &'c mut dyn FnMut(Word) -> Option<u32>) -> Self {
        let all = case.map.overlapping(Span {
            first: 0,
            last: u64::MAX,
        });
        let live = all.filter(|it| !it.freed && matches!(it.object.detail, Detail::Buffer(_)));
        let mut by_address: Vec<_> = live.map(|it| (it.span, it.object.id)).collect();
        by_address.sort_unstable_by_key(|(span, id)| (span.first, *id));
        Self {
            case,
            word,
            by_address,
            descriptors: HashMap::new(),
        }
    }

    /// The live buffer that holds an address.
    pub fn at(&self, address: u64) -> Option<(Span, ObjectId)> {
        let before = self.by_address.partition_point(|it| it.0.first <= address);
        let mut candidates = self.by_address[..before].iter().rev().take(MAX_ALIASES);
        candidates.find(|it| address <= it.0.last).copied()
    }
}

/// The memory of one suspect.
pub(crate) struct BoundMemory<'m, 'c, 'a> {
    pub buffers: &'m mut Buffers<'c, 'a>,
    pub arguments: &'m Arguments<'a>,
}

impl<'a> BoundMemory<'_, '_, 'a> {
    pub fn descriptor(&mut self, set: u32, binding: u32, element: u32) -> Option<&'a Descriptor> {
        let id = match &self.arguments.sets.iter().find(|it| it.0 == set)?.1 {
            BoundSet::Pushed(pushed) => return pushed.get(&(binding, element)).copied(),
            BoundSet::Allocated(id) => *id,
        };
        let Detail::DescriptorSet { descriptors, .. } =
            &self.buffers.case.objects().get(id)?.detail
        else {
            return None;
        };
        let index = || {
            descriptors
                .iter()
                .map(|it| ((it.binding, it.element), it))
                .collect()
        };
        let known = self.buffers.descriptors.entry(id).or_insert_with(index);
        known.get(&(binding, element)).copied()
    }

    /// The buffer in a binding, with the start and the size of the part that is bound.
    fn range(&mut self, space: Space) -> Option<(ObjectId, u64, u64)> {
        let Space::Binding {
            set,
            binding,
            element,
        } = space
        else {
            return None;
        };
        let descriptor = self.descriptor(set, binding, element)?;
        let buffer = self.buffers.case.objects().get(descriptor.resource?)?;
        let size = resource(buffer)
            .filter(|_| matches!(buffer.detail, Detail::Buffer(_)))?
            .size;
        let (_, _, dynamic_offsets) = self.arguments.sets.iter().find(|it| it.0 == set)?;
        let start = start_in_buffer(descriptor, set, dynamic_offsets)?;
        let size = descriptor
            .range
            .unwrap_or(size.saturating_sub(descriptor.offset));
        Some((buffer.id, start, size))
    }

    /// The buffer that holds a value, and its offset there if that is known and in bounds.
    pub fn place(
        &mut self,
        space: Space,
        offset: Option<u64>,
        size: u32,
    ) -> Option<(ObjectId, Option<u64>)> {
        if space == Space::Device {
            let (span, buffer) = self.buffers.at(offset?)?;
            return Some((buffer, Some(offset? - span.first)));
        }
        let (buffer, start, length) = self.range(space)?;
        let fits = |it: &u64| it.checked_add(size.into()).is_some_and(|end| end <= length);
        Some((
            buffer,
            offset.filter(fits).and_then(|it| it.checked_add(start)),
        ))
    }
}

/// The words that hold `size` bytes at an offset.
pub(crate) fn words_of(buffer: ObjectId, offset: u64, size: u32) -> impl Iterator<Item = Word> {
    let offsets = offset & !3..offset.saturating_add(size.min(8).into());
    offsets.step_by(4).map(move |it| (buffer, it))
}

impl Memory for BoundMemory<'_, '_, '_> {
    fn read(&mut self, space: Space, offset: u64, size: u32) -> Option<u64> {
        if space == Space::Push {
            let bytes = self
                .arguments
                .push_constants
                .get(usize::try_from(offset).ok()?..)?;
            let mut bytes = bytes.get(..size as usize)?.iter();
            return bytes.try_rfold(0, |all, it| Some(all << 8 | u64::from((*it)?)));
        }
        let (buffer, offset) = self.place(space, Some(offset), size)?;
        let (offset, mut all) = (offset?, 0u128);
        for (index, word) in words_of(buffer, offset, size).enumerate() {
            all |= u128::from((self.buffers.word)(word)?) << (32 * index);
        }
        Some((all >> (8 * (offset & 3)) & ((1 << (8 * size.min(8))) - 1)) as u64)
    }

    fn size(&mut self, space: Space) -> Option<u64> {
        Some(self.range(space)?.2)
    }
}
