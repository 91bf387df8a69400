//! Checks the indices of an access to a buffer, or to one of the shader's own arrays.

use rspirv::spirv::{Decoration, Op, StorageClass};

use crate::Slot;
use crate::code::{Chain, Scalar};
use crate::emit::Wide;
use crate::root::problem;
use crate::runtime::{Descriptor, Rewriter, Verdict};

/// The ids of an integer of any type.
pub(crate) struct Index {
    /// For comparing: one that is negative or too wide is above every bound.
    pub word: u32,
    /// For reporting.
    pub exact: Wide,
}

impl Rewriter<'_> {
    pub fn index(&self, id: u32) -> Index {
        let b = self.b;
        // Only the guard's own constants have no type in the module.
        let ty = Some(self.program.type_of(id))
            .filter(|it| *it != 0)
            .unwrap_or(b.uint);
        let (low, high) = b.bits(self.types, id, ty);
        let extended = || match self.types.scalar(ty) {
            Some(Scalar::Int { signed: true, .. }) => b.sign(low),
            _ => b.constant(0),
        };
        Index {
            word: high.map_or(low, |high| b.saturate(Wide { low, high })),
            exact: Wide {
                low,
                high: high.unwrap_or_else(extended),
            },
        }
    }

    pub fn is_known_below(&self, index: u32, length: u32) -> bool {
        let constant = |id| self.types.module.constant(id);
        let both = constant(index).zip(constant(length));
        both.is_some_and(|(index, length)| (0..length).contains(&index))
    }
}

/// The way from a variable to the part that is accessed.
#[derive(Default)]
pub(super) struct Path {
    /// Indices that may be past a declared length, each with the id of that length.
    bounded: Vec<(u32, u32)>,
    /// The byte offset, without the open array's index: a constant, and indices with strides.
    offset: u32,
    scaled: Vec<(u32, u32)>,
    open: Option<OpenArray>,
    /// The type of the part.
    ty: u32,
}

/// An array at the end of a buffer, as long as the bound range makes it.
struct OpenArray {
    index: u32,
    stride: u32,
    /// From the start of the buffer.
    start: u32,
    /// The block's member that it is, if `OpArrayLength` can tell its length.
    member: Option<u32>,
}

pub(super) enum Indexed {
    Array(Path),
    Buffer {
        descriptor: Descriptor,
        block: u32,
        /// `None` where only the descriptor is checked.
        path: Option<Path>,
    },
}

impl Indexed {
    /// `None` where there is nothing to check.
    pub fn of(r: &Rewriter<'_>, pointer: u32, is_access: bool) -> Option<Self> {
        use StorageClass::*;
        let chain = r.program.chain(pointer);
        let ty = r.types.pointee(r.program.type_of(chain.root))?;
        match r.program.class_of(chain.root)? {
            Function | Private | Workgroup | TaskPayloadWorkgroupEXT | PushConstant => {
                let path = Path::of(r, ty, &chain.indices, false)?;
                (!path.bounded.is_empty()).then_some(Self::Array(path))
            }
            class @ (Uniform | StorageBuffer) if r.program.is_variable(chain.root) => {
                Self::buffer(r, &chain, ty, class == StorageBuffer, is_access)
            }
            _ => None,
        }
    }

    fn buffer(
        r: &Rewriter<'_>,
        chain: &Chain,
        ty: u32,
        is_storage: bool,
        is_access: bool,
    ) -> Option<Self> {
        let (block, index, indices) = match r.types.get(ty, Op::TypeStruct) {
            Some(_) => (ty, None, &chain.indices[..]),
            None => {
                let (index, rest) = chain.indices.split_first()?;
                (r.types.module.definition(ty)?.arg(0), Some(*index), rest)
            }
        };
        let descriptor = Descriptor {
            variable: chain.root,
            index,
        };
        let is_robust = match is_storage
            || r.types
                .module
                .decoration(block, None, Decoration::BufferBlock)
                .is_some()
        {
            true => r.options.robust_storage_buffers,
            false => r.options.robust_uniform_buffers,
        };
        let path = Path::of(r, block, indices, true).filter(|_| is_access && !is_robust);
        let has_length = |it: &Path| {
            !it.bounded.is_empty() || it.open.as_ref().is_some_and(|it| it.member.is_some())
        };
        (r.can_check(descriptor) || path.as_ref().is_some_and(has_length)).then_some(Self::Buffer {
            descriptor,
            block,
            path,
        })
    }

    /// In bytes, as far as it is checked.
    pub fn size(&self, r: &Rewriter<'_>) -> u32 {
        match self {
            Self::Buffer {
                path: Some(path), ..
            } => r.types.needed_size(path.ty),
            _ => 0,
        }
    }

    /// Whether the cached word of its slot lets it through: a test with no branch in it, which spares
    /// nearly every access the several that its verdicts take.
    pub fn is_plainly_sound(&self, r: &Rewriter<'_>) -> Option<u32> {
        let Self::Buffer {
            descriptor, path, ..
        } = self
        else {
            return None;
        };
        let (b, slot) = (r.b, r.cached_slot_state(*descriptor)?);
        let (word, whose) = (slot.word?, [slot.element, slot.binding]);
        let mut verdicts = Vec::from_iter(slot.verdict);
        let mut is_told = b.truth(true);
        if let Some(path) = path {
            verdicts.extend(path.declared(r, problem::BUFFER_INDEX, whose));
            verdicts.push(path.against_range(r, word, None, whose));
            // With no range in the word, the driver has to be asked for the length.
            if path.open.as_ref().is_some_and(|it| it.member.is_some()) {
                is_told = b.is_not(word, Slot::VALID);
            }
        }
        Some(
            verdicts
                .iter()
                .fold(is_told, |all, it| b.and(all, b.is(it.problem, 0))),
        )
    }

    pub fn verdicts(&self, r: &Rewriter<'_>) -> Vec<Verdict> {
        let b = r.b;
        let (descriptor, block, path) = match self {
            Self::Array(path) => {
                return path.declared(r, problem::ARRAY_INDEX, [b.constant(0); 2]);
            }
            Self::Buffer {
                descriptor,
                block,
                path,
            } => (*descriptor, *block, path),
        };
        let Some(slot) = r.slot_state(descriptor) else {
            return Vec::new();
        };
        let mut verdicts = Vec::from_iter(slot.verdict);
        let Some(path) = path else {
            return verdicts;
        };
        let whose = [slot.element, slot.binding];
        verdicts.extend(path.declared(r, problem::BUFFER_INDEX, whose));
        let has_length = !(r.options.for_swiftshader && r.may_be_non_uniform(descriptor));
        let member = path
            .open
            .as_ref()
            .and_then(|it| it.member.filter(|_| has_length));
        let length = member.map(|member| {
            let Some(verdict) = slot.verdict else {
                return array_length(r, descriptor, block, member);
            };
            // Asking a bad descriptor for its length can fault too.
            let is_valid = b.is(verdict.problem, 0);
            let defuse = |it| {
                if r.options.runs_untaken_branches && !r.options.for_swiftshader {
                    r.defused_index(is_valid, it)
                } else {
                    it
                }
            };
            let descriptor = Descriptor {
                index: descriptor.index.map(defuse),
                ..descriptor
            };
            b.choose(
                is_valid,
                b.uint,
                || array_length(r, descriptor, block, member),
                || b.constant(0),
            )
        });
        if slot.word.is_some() || length.is_some() {
            verdicts.push(r.confirmed(&slot, |word| path.against_range(r, word, length, whose)));
        }
        verdicts
    }
}

fn array_length(r: &Rewriter<'_>, descriptor: Descriptor, block: u32, member: u32) -> u32 {
    let b = r.b;
    let class = r.program.class_of(descriptor.variable);
    let pointer = descriptor
        .index
        .zip(class)
        .map_or(descriptor.variable, |(index, class)| {
            let pointer = b.op(
                Op::AccessChain,
                b.pointer(class, block),
                &[descriptor.variable, index],
            );
            if r.may_be_non_uniform(descriptor) {
                b.decorate(pointer, None, Decoration::NonUniform, &[]);
            }
            pointer
        });
    b.op(Op::ArrayLength, b.uint, &[pointer, member])
}

impl Path {
    fn of(r: &Rewriter<'_>, ty: u32, indices: &[u32], is_buffer: bool) -> Option<Self> {
        let (types, module) = (r.types, r.types.module);
        let mut path = Self {
            ty,
            ..Self::default()
        };
        let (mut is_last, mut member) = (is_buffer, None);
        for (depth, &index) in indices.iter().enumerate() {
            let whole = module.definition(path.ty)?;
            let fixed = module.constant(index).and_then(|it| u32::try_from(it).ok());
            if whole.is(Op::TypeStruct) {
                let number = fixed?;
                is_last = is_last && types.last_member(whole) == Some(number);
                member = (depth == 0).then_some(number);
                path.offset = path.offset.checked_add(types.offset(path.ty, number))?;
                path.ty = whole.arg(number as usize);
                continue;
            }
            let (stride, length) = (types.stride(whole), whole.arg(1));
            let is_runtime = whole.is(Op::TypeRuntimeArray);
            // Some compilers declare an array of unknown length with one element.
            let is_single = whole.is(Op::TypeArray) && module.constant(length) == Some(1);
            if std::mem::take(&mut is_last) && (is_runtime || is_single) && stride > 0 {
                path.open = Some(OpenArray {
                    index,
                    stride,
                    start: path.offset,
                    member: member.filter(|_| is_runtime),
                });
            } else {
                let length = match whole.op? {
                    Op::TypeArray => Some(length).filter(|it| !r.is_known_below(index, *it)),
                    Op::TypeVector | Op::TypeMatrix if fixed.is_some_and(|it| it < length) => None,
                    Op::TypeVector | Op::TypeMatrix => Some(r.b.constant(length)),
                    _ => return None,
                };
                path.bounded.extend(length.map(|length| (index, length)));
                match fixed {
                    Some(fixed) => {
                        path.offset = path.offset.saturating_add(fixed.saturating_mul(stride))
                    }
                    None => path.scaled.push((index, stride)),
                }
            }
            path.ty = whole.arg(0);
        }
        Some(path)
    }

    fn declared(
        &self,
        r: &Rewriter<'_>,
        problem: u32,
        [element, subject]: [u32; 2],
    ) -> Vec<Verdict> {
        let verdict = |&(index, length): &(u32, u32)| {
            let (index, length) = (r.index(index), r.index(length).word);
            Verdict {
                problem: r
                    .b
                    .select_constant(r.b.less(index.word, length), 0, problem),
                details: [index.exact.low, index.exact.high, length, element],
                subject,
            }
        };
        self.bounded.iter().map(verdict).collect()
    }

    /// `word` is the slot's, and `length` the driver's length of the open array.
    fn against_range(
        &self,
        r: &Rewriter<'_>,
        word: u32,
        length: Option<u32>,
        [element, subject]: [u32; 2],
    ) -> Verdict {
        let b = r.b;
        let (zero, unlimited) = (b.constant(0), b.constant(u32::MAX));
        let (is_unknown, range) = (
            b.is(word, Slot::VALID),
            b.sub(word, b.constant(Slot::EMPTY)),
        );
        let add = |sum, &(index, stride): &(u32, u32)| {
            b.add(sum, b.mul(r.index(index).word, b.constant(stride)))
        };
        let offset = self.scaled.iter().fold(b.constant(self.offset), add);
        let end = b.plus(offset, r.types.needed_size(self.ty));
        let first_fits = b.at_most(end, range);
        let Some(open) = &self.open else {
            return Verdict {
                problem: b.select_constant(b.or(is_unknown, first_fits), 0, problem::BUFFER_RANGE),
                details: [offset, zero, range, element],
                subject,
            };
        };
        let index = r.index(open.index);
        let fitting = b.plus(b.div(b.sub(range, end), b.constant(open.stride)), 1);
        let measured = match length {
            Some(length) if r.options.null_descriptors => {
                b.select(b.is(length, 0), unlimited, length)
            }
            length => length.unwrap_or(unlimited),
        };
        let bound = b.select(is_unknown, measured, b.select(first_fits, fitting, zero));
        let mut found = b.constant(problem::BUFFER_INDEX);
        // The driver's length leaves out a last element of which only the accessed part is bound.
        if (self.offset - open.start).saturating_add(r.types.size(self.ty)) < open.stride {
            let may_be_bound = b.and(is_unknown, b.equal(index.word, bound));
            found = b.add(
                found,
                b.select_constant(may_be_bound, problem::AMBIGUOUS, 0),
            );
        }
        Verdict {
            problem: b.select(b.less(index.word, bound), zero, found),
            details: [index.exact.low, index.exact.high, bound, element],
            subject,
        }
    }
}
