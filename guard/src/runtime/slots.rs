//! Reads the context, and the slot tables that it points to.

use rspirv::spirv::{Decoration, Op, StorageClass};

use super::reads::Reads;
use super::{Rewriter, Verdict};
use crate::emit::Shared;
use crate::root::{self, problem};
use crate::{CONTEXT_SETS, Slot};

/// One descriptor, as the code picks it.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub variable: u32,
    /// Into an array of descriptors.
    pub index: Option<u32>,
}

/// The ids of what is known of a descriptor.
pub(crate) struct SlotState {
    /// `None` where nothing can be found wrong.
    pub verdict: Option<Verdict>,
    /// Its [`Slot::word`], where the set may have a table.
    pub word: Option<u32>,
    pub element: u32,
    /// Its index in the list of bindings.
    pub binding: u32,
    position: SlotPosition,
}

/// Where a slot is.
#[derive(Clone, Copy)]
struct SlotPosition {
    set: u32,
    number: u32,
    /// The binding's index in the list of bindings.
    binding: u32,
    /// An id, unlike the others.
    element: u32,
}

impl Rewriter<'_> {
    pub(super) fn command(&self) -> u32 {
        self.context_member(0, self.b.uint)
            .unwrap_or_else(|| self.b.constant(0))
    }

    fn context_member(&self, member: u32, ty: u32) -> Option<u32> {
        let (b, set) = (self.b, self.options.context_set?);
        let context = b.once(Shared::Context, || {
            let members = [&[b.uint][..], &[b.uvec2; CONTEXT_SETS]].concat();
            let block = b.declare(Op::TypeStruct, 0, &members);
            b.decorate(block, None, Decoration::Block, &[]);
            for member in 0..members.len() as u32 {
                b.decorate(block, Some(member), Decoration::Offset, &[member * 8]);
            }
            let variable = b.variable(StorageClass::Uniform, block, None);
            b.decorate(variable, None, Decoration::DescriptorSet, &[set]);
            b.decorate(variable, None, Decoration::Binding, &[0]);
            variable
        });
        let pointer = b.pointer(StorageClass::Uniform, ty);
        Some(b.load(
            ty,
            b.op(Op::AccessChain, pointer, &[context, b.constant(member)]),
        ))
    }

    fn binding_of(&self, variable: u32) -> Option<(u32, u32)> {
        let decoration = |kind| self.types.module.decoration(variable, None, kind);
        decoration(Decoration::DescriptorSet).zip(decoration(Decoration::Binding))
    }

    fn has_table(&self, set: u32) -> bool {
        self.options.context_set.is_some() && (set as usize) < CONTEXT_SETS
    }

    /// The id of the array's length, unless the index is known to be below it. Old compilers
    /// declare an array of unknown length with one element.
    fn declared_length(&self, descriptor: Descriptor) -> Option<u32> {
        let ty = self
            .types
            .pointee(self.program.type_of(descriptor.variable))?;
        let length = self.types.get(ty, Op::TypeArray)?.arg(1);
        let is_needless = self.types.module.constant(length) == Some(1)
            || self.is_known_below(descriptor.index?, length);
        (!is_needless).then_some(length)
    }

    pub fn can_check(&self, descriptor: Descriptor) -> bool {
        let binding = self.binding_of(descriptor.variable);
        binding.is_some_and(|it| self.has_table(it.0) || self.declared_length(descriptor).is_some())
    }

    /// A word that says the slot is unusable is a fresh one.
    pub fn slot_state(&self, descriptor: Descriptor) -> Option<SlotState> {
        self.state_by(descriptor, |position| {
            let (b, fresh) = (self.b, || self.read_slot(Reads::Fresh, position));
            if self.first_reads() == Reads::Fresh {
                return fresh();
            }
            let cached = self.cached_word(descriptor, position);
            let is_unusable = b.less(cached, b.constant(Slot::EMPTY));
            b.choose(is_unusable, b.uint, fresh, || cached)
        })
    }

    /// With no branch, and good only to let an access through. `None` where that would save nothing.
    pub fn cached_slot_state(&self, descriptor: Descriptor) -> Option<SlotState> {
        let (set, _) = self.binding_of(descriptor.variable)?;
        (self.first_reads() == Reads::Cached && self.has_table(set)).then_some(())?;
        self.state_by(descriptor, |position| {
            self.cached_word(descriptor, position)
        })
    }

    fn state_by(
        &self,
        descriptor: Descriptor,
        read: impl FnOnce(SlotPosition) -> u32,
    ) -> Option<SlotState> {
        let b = self.b;
        let (set, number) = self.binding_of(descriptor.variable)?;
        let binding = self.binding_index((set, number));
        let index = self.index(descriptor.index.unwrap_or_else(|| b.constant(0)));
        let position = SlotPosition {
            set,
            number,
            binding,
            element: index.word,
        };
        let mut bound = self
            .declared_length(descriptor)
            .map(|it| self.index(it).word);
        let mut word = None;
        if self.has_table(set) {
            let count = b.load(b.uint, self.count_cell(set, number, binding));
            bound = Some(bound.map_or(count, |declared| b.min(declared, count)));
            word = Some(read(position));
        }
        let verdict = bound.map(|bound| {
            let by_state = word.map_or(b.constant(0), |word| {
                let destroyed =
                    b.select_constant(b.is(word, Slot::DESTROYED), problem::DESTROYED, 0);
                let never_written = b.constant(problem::NEVER_WRITTEN);
                b.select(b.is(word, Slot::NEVER_WRITTEN), never_written, destroyed)
            });
            let outside = b.constant(problem::DESCRIPTOR_INDEX);
            Verdict {
                problem: b.select(b.less(index.word, bound), by_state, outside),
                details: [index.exact.low, index.exact.high, bound, index.word],
                subject: b.constant(binding),
            }
        });
        Some(SlotState {
            verdict,
            word,
            element: index.word,
            binding: b.constant(binding),
            position,
        })
    }

    /// What `judge` makes of the slot's word, which is read again if that would skip the access.
    pub fn confirmed(&self, slot: &SlotState, judge: impl Fn(u32) -> Verdict) -> Verdict {
        let b = self.b;
        let mut verdict = judge(slot.word.unwrap_or_else(|| b.constant(Slot::VALID)));
        if slot.word.is_none() || self.first_reads() == Reads::Fresh {
            return verdict;
        }
        // Of the details, only the bound depends on the word.
        let outcome = |it: Verdict| {
            b.op(
                Op::CompositeConstruct,
                b.uvec2,
                &[it.problem, it.details[2]],
            )
        };
        let again = || outcome(judge(self.read_slot(Reads::Fresh, slot.position)));
        let settled = b.choose(
            b.is(verdict.problem, 0),
            b.uvec2,
            || outcome(verdict),
            again,
        );
        [verdict.problem, verdict.details[2]] = b.words(settled);
        verdict
    }

    fn cached_word(&self, descriptor: Descriptor, position: SlotPosition) -> u32 {
        let b = self.b;
        let fixed = descriptor
            .index
            .map_or(Some(0), |it| self.types.module.constant(it));
        match fixed.map(|it| it as u32) {
            Some(fixed) => {
                let element = b.constant(fixed);
                let read = || {
                    self.read_slot(
                        Reads::Cached,
                        SlotPosition {
                            element,
                            ..position
                        },
                    )
                };
                let at_entry = || self.edits.computed_at_entry(b.uint, read);
                b.load(
                    b.uint,
                    b.once(Shared::SlotWord(position.binding, fixed), at_entry),
                )
            }
            None => self.read_slot(Reads::Cached, position),
        }
    }

    fn binding_index(&self, binding: (u32, u32)) -> u32 {
        let bindings = &mut self.checks.borrow_mut().bindings;
        let index = bindings
            .iter()
            .position(|it| *it == binding)
            .unwrap_or_else(|| {
                bindings.push(binding);
                bindings.len() - 1
            });
        index as u32
    }

    // None of what follows branches. What does not exist is read from the table's first word, and
    // the result is put aside.

    fn table(&self, set: u32) -> u32 {
        let b = self.b;
        let address = || {
            let empty = self
                .options
                .root
                .wrapping_add(root::EMPTY_SLOT_TABLE as u64 * 4);
            let empty = b.wide_constant(empty);
            let given = b.split(self.context_member(1 + set, b.uvec2).unwrap_or(empty));
            let is_null = b.and(b.is(given.low, 0), b.is(given.high, 0));
            b.join(b.select_wide(is_null, b.split(empty), given))
        };
        let cell = b.once(Shared::SlotTable(set), || {
            self.edits.computed_at_entry(b.uvec2, address)
        });
        b.load(b.uvec2, cell)
    }

    /// Where the binding's count is, or 0.
    fn count_offset(&self, set: u32, number: u32, binding: u32) -> u32 {
        let b = self.b;
        let offset = || {
            let (table, zero) = (self.table(set), b.constant(0));
            let is_listed = b.less(b.constant(number), b.read(table, 1, zero));
            let at = b.select_constant(is_listed, number.wrapping_add(1), 0);
            b.select(is_listed, b.read(table, 1, at), zero)
        };
        let cell = b.once(Shared::CountOffset(binding), || {
            self.edits.computed_at_entry(b.uint, offset)
        });
        b.load(b.uint, cell)
    }

    /// It holds the largest word for a binding that the table lacks.
    fn count_cell(&self, set: u32, number: u32, binding: u32) -> u32 {
        let b = self.b;
        let count = || {
            let offset = self.count_offset(set, number, binding);
            b.select(
                b.is(offset, 0),
                b.constant(u32::MAX),
                b.read(self.table(set), 1, offset),
            )
        };
        b.once(Shared::SlotCount(binding), || {
            self.edits.computed_at_entry(b.uint, count)
        })
    }

    fn read_slot(&self, reads: Reads, position: SlotPosition) -> u32 {
        let b = self.b;
        let SlotPosition {
            set,
            number,
            binding,
            element,
        } = position;
        let offset = self.count_offset(set, number, binding);
        let count = b.load(b.uint, self.count_cell(set, number, binding));
        let exists = b.and(b.is_not(offset, 0), b.less(element, count));
        let at = b.select(exists, b.add(b.plus(offset, 1), element), b.constant(0));
        b.select(
            exists,
            self.read(reads, self.table(set), 1, at),
            b.constant(Slot::VALID),
        )
    }
}
