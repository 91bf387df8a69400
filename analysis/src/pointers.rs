//! The device addresses in the suspects' push constants, and the accesses that go through them.

use std::collections::{BTreeMap, HashMap};

use crashtrace_dump::Command;
use crashtrace_shaderdb::{AccessKind, Launch, Root};

use crate::address::{NULL_REGION, Span};
use crate::bound::for_each_suspect;
use crate::case::{Case, ShaderSite};
use crate::report::Access;

const MAX_POINTERS_PER_SUSPECT: usize = 32;
/// Assumed for an access of unknown size.
const USUAL_ACCESS_BYTES: u32 = 256;

pub(crate) fn can_be(access: Access, kind: AccessKind) -> bool {
    !matches!(
        (access, kind),
        (Access::Execute, _)
            | (Access::Read, AccessKind::Write)
            | (Access::Write, AccessKind::Read)
    )
}

/// The accesses of one program that start from one push constant.
#[derive(Default)]
struct Base {
    name: String,
    /// Those whose distance from it depends on data, with the number of bytes that they stay within.
    variable: Vec<(ShaderSite, Option<u64>)>,
    /// The others, with their offset and size.
    fixed: Vec<(ShaderSite, i64, u32)>,
}

#[derive(Default)]
struct ProgramAccesses {
    /// By offset in the push constants.
    bases: BTreeMap<usize, Base>,
    /// Those through an address that comes from anywhere else.
    others: Vec<ShaderSite>,
    lacks_code: bool,
}

/// One value of one push constant, and the suspects that ran with it.
pub(crate) struct Pointer {
    pub value: u64,
    pub ranks: Vec<usize>,
    program: usize,
    offset: usize,
}

pub(crate) struct Pointers {
    /// In order of rank.
    pub all: Vec<Pointer>,
    programs: Vec<ProgramAccesses>,
}

impl Pointers {
    /// Only accesses that can be of this kind count.
    pub fn new(case: &Case, access: Access) -> Self {
        let programs: Vec<_> = case
            .programs
            .iter()
            .zip(launches(case))
            .map(|((_, shaders), launch)| accesses(case, shaders, access, &launch))
            .collect();
        let mut by_value: HashMap<_, Vec<usize>> = HashMap::new();
        for_each_suspect(&case.execution, usize::MAX, |rank, command, bound| {
            let program = case.program_of[rank];
            let accesses = &programs[program];
            let bytes = bound.push_constants(command);
            let read = |offset| Some((offset, read_u64(bytes, offset)?));
            // Without the code, any aligned word that could be an address is taken for one.
            let guesses = (0..bytes.len()).step_by(8).take(MAX_POINTERS_PER_SUSPECT);
            let guesses =
                guesses.filter(|it| accesses.lacks_code && !accesses.bases.contains_key(it));
            let guessed = guesses
                .filter_map(read)
                .filter(|(_, value)| *value >= NULL_REGION);
            let known = accesses
                .bases
                .keys()
                .copied()
                .take(MAX_POINTERS_PER_SUSPECT);
            for (offset, value) in known.filter_map(read).chain(guessed) {
                by_value
                    .entry((program, offset, value))
                    .or_default()
                    .push(rank);
            }
        });
        let mut all = Vec::new();
        for ((program, offset, value), mut ranks) in by_value {
            ranks.sort_unstable();
            all.push(Pointer {
                value,
                ranks,
                program,
                offset,
            });
        }
        all.sort_by_key(|it| (it.ranks[0], it.offset));
        Self { all, programs }
    }

    fn base(&self, pointer: &Pointer) -> Option<&Base> {
        self.programs[pointer.program].bases.get(&pointer.offset)
    }

    /// Whether the shader is known to use it as an address.
    pub fn is_dereferenced(&self, pointer: &Pointer) -> bool {
        self.base(pointer).is_some()
    }

    pub fn describe(&self, pointer: &Pointer) -> String {
        match self.base(pointer) {
            Some(base) => format!("push constant `{}` = {:#x}", base.name, pointer.value),
            None => format!(
                "the push constant at offset {} = {:#x}",
                pointer.offset, pointer.value
            ),
        }
    }

    /// Whether an index from it can get to `span`, as far as is known.
    pub fn can_index(&self, pointer: &Pointer, span: Span) -> bool {
        self.base(pointer).is_none() || self.indexed(pointer, span).next().is_some()
    }

    fn indexed(&self, pointer: &Pointer, span: Span) -> impl Iterator<Item = ShaderSite> {
        let first = pointer.value;
        let bases = self.base(pointer).into_iter();
        bases
            .flat_map(|base| &base.variable)
            .filter_map(move |(site, extent)| {
                let last = extent.and_then(|it| first.checked_add(it.saturating_sub(1)));
                last.is_none_or(|last| span.overlaps(Span { first, last }))
                    .then_some(*site)
            })
    }

    /// The accesses at a fixed offset from it that touch `span`.
    pub fn fixed_hits(&self, pointer: &Pointer, span: Span) -> impl Iterator<Item = ShaderSite> {
        let value = pointer.value;
        let fixed = self.base(pointer).into_iter().flat_map(|base| &base.fixed);
        fixed.filter_map(move |(site, offset, size)| {
            let first = value.wrapping_add_signed(*offset);
            let last = first.saturating_add(u64::from(size.saturating_sub(1)));
            span.overlaps(Span { first, last }).then_some(*site)
        })
    }

    /// The accesses through it that can touch `span`.
    pub fn sites(&self, pointer: &Pointer, span: Span) -> impl Iterator<Item = ShaderSite> {
        self.fixed_hits(pointer, span)
            .chain(self.indexed(pointer, span))
    }

    /// The accesses through addresses that no push constant holds.
    pub fn other_sites(&self) -> impl Iterator<Item = ShaderSite> {
        self.programs
            .iter()
            .flat_map(|it| it.others.iter().copied())
    }

    /// Whether every access of every suspect was read.
    pub fn is_complete(&self) -> bool {
        self.programs.iter().all(|it| !it.lacks_code)
    }
}

/// By program, the largest group counts and push constants of its suspects.
fn launches(case: &Case) -> Vec<Launch> {
    let mut launches: Vec<Option<Launch>> = vec![None; case.programs.len()];
    for_each_suspect(&case.execution, usize::MAX, |rank, command, bound| {
        let groups = groups_of(command);
        let words = bound.push_constants(command).as_chunks::<4>().0.iter();
        let words =
            words.map(|[a, b, c, d]| Some(u32::from_le_bytes([(*a)?, (*b)?, (*c)?, (*d)?])));
        let largest = &mut launches[case.program_of[rank]];
        *largest = Some(match largest.take() {
            None => Launch {
                groups,
                push_words: words.collect(),
            },
            Some(so_far) => Launch {
                groups: so_far
                    .groups
                    .zip(groups)
                    .map(|(a, b)| [0, 1, 2].map(|axis| a[axis].max(b[axis]))),
                push_words: words
                    .zip(so_far.push_words)
                    .map(|(a, b)| Some(a?.max(b?)))
                    .collect(),
            },
        });
    });
    launches
        .into_iter()
        .map(Option::unwrap_or_default)
        .collect()
}

/// Above every workgroup id of a direct dispatch.
fn groups_of(command: &Command) -> Option<[u32; 3]> {
    let has_base = match command.name.as_str() {
        "vkCmdDispatch" => false,
        "vkCmdDispatchBase" | "vkCmdDispatchBaseKHR" => true,
        _ => return None,
    };
    let argument = |name| u32::try_from(command.arguments.get(name)?.as_u64()?).ok();
    let end =
        |base, count| argument(count)?.checked_add(if has_base { argument(base)? } else { 0 });
    Some([
        end("baseGroupX", "groupCountX")?,
        end("baseGroupY", "groupCountY")?,
        end("baseGroupZ", "groupCountZ")?,
    ])
}

fn accesses(case: &Case, shaders: &[usize], wanted: Access, launch: &Launch) -> ProgramAccesses {
    let mut all = ProgramAccesses::default();
    for &shader in shaders {
        let Some(code) = &case.shaders[shader].code else {
            all.lacks_code = true;
            continue;
        };
        all.lacks_code |= !code.analysis.complete;
        for access in code
            .analysis
            .pointer_accesses
            .iter()
            .filter(|it| can_be(wanted, it.kind))
        {
            let site = (shader, access.site);
            if access.origins.is_empty() {
                all.others.push(site);
            }
            for origin in &access.origins {
                let Root::PushConstant { offset, name } = &origin.root else {
                    all.others.push(site);
                    continue;
                };
                let base = all.bases.entry(*offset as usize).or_default();
                base.name.clone_from(name);
                match origin.offset {
                    Some(at) => {
                        base.fixed
                            .push((site, at, access.size.unwrap_or(USUAL_ACCESS_BYTES)))
                    }
                    None => {
                        let start = access.reach.highest_offset(launch);
                        let extent = start
                            .zip(access.size)
                            .map(|(at, size)| u64::from(at) + u64::from(size));
                        base.variable.push((site, extent));
                    }
                }
            }
        }
    }
    all
}

fn read_u64(bytes: &[Option<u8>], offset: usize) -> Option<u64> {
    let mut bytes = bytes.get(offset..offset.checked_add(8)?)?.iter();
    bytes.try_rfold(0, |value, byte| Some(value << 8 | u64::from((*byte)?)))
}
