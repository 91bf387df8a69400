//! What is known of each check before it runs, which turns a record into a finding.

use crashtrace_dump::{
    CapturedValue, CodeSite, DescriptorSlot, GuardAccess, GuardFinding, GuardFindingKind, Hex,
    Recording, ShaderStage,
};

use crate::root::{Record, field, problem};

/// The checks of one instrumented entry point.
#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub(crate) shader: String,
    pub(crate) stage: ShaderStage,
    pub(crate) entry_point: String,
    pub(crate) invocation_words: usize,
    pub(crate) list: Vec<Check>,
    /// Set and binding.
    pub(crate) bindings: Vec<(u32, u32)>,
    pub(crate) calls: Vec<Call>,
    /// As [`Recording::sites`].
    pub(crate) logged: Vec<Vec<u32>>,
    /// The `SpecId` of each constant that a page holds, and its number of words.
    pub(crate) constants: Vec<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub site: CodeSite,
    /// The instruction that it stands before.
    pub stop: CodeSite,
    pub access: GuardAccess,
    pub size: u32,
    /// Without their bits.
    pub values: Vec<CapturedValue>,
}

/// The ways to reach a function are numbered. Those through this call are `first..first + count`,
/// in the order of the ways to reach the caller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub site: CodeSite,
    pub callee: u32,
    pub first: u32,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// Complete but for `command` and `resource`, which only the layer can tell.
    pub details: GuardFinding,
    /// From the [`context`](crate::context); 0 if unknown.
    pub command: u32,
    /// The [`BufferRange::id`](crate::BufferRange::id) of the buffer that the pointer belongs to.
    pub buffer: Option<u32>,
}

impl Checks {
    /// How many accesses and loops are checked.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// `None` for a record that this module cannot have written.
    pub fn describe(&self, record: &Record) -> Option<Finding> {
        use GuardFindingKind::*;
        let words = &record.0;
        let check = self.list.get(words[field::CHECK] as usize)?;
        let problem = words[field::PROBLEM] & !problem::AMBIGUOUS;
        let kind = kind_of(problem)?;
        let mut details = GuardFinding {
            kind,
            ambiguous: words[field::PROBLEM] != problem,
            access: check.access,
            shader: self.shader.clone(),
            stage: self.stage,
            entry_point: self.entry_point.clone(),
            site: check.site,
            calls: self.call_stack(check.site.function, words[field::CALL_PATH]),
            invocation: words[field::INVOCATION..][..self.invocation_words].to_vec(),
            values: check.values_from(&words[field::VALUES..record.1]),
            ..GuardFinding::default()
        };
        let detail = |at: usize| words[field::DETAILS + at];
        let wide = |at: usize| u64::from(detail(at + 1)) << 32 | u64::from(detail(at));
        let subject = words[field::SUBJECT];
        match kind {
            PointerOutOfBounds | WildPointer => {
                (details.address, details.base) = (Some(Hex(wide(0))), Some(Hex(wide(2))));
                details.size = Some(check.size);
            }
            LoopLimit => details.bound = Some(detail(2).into()),
            DescriptorNeverWritten | DescriptorDestroyed | Breakpoint => {}
            _ => {
                (details.index, details.bound) = (Some(wide(0) as i64), Some(detail(2).into()));
                details.size = (problem == problem::BUFFER_RANGE).then_some(check.size);
            }
        }
        if let BufferIndex | DescriptorIndex | DescriptorNeverWritten | DescriptorDestroyed = kind {
            let binding = self.bindings.get(subject as usize);
            details.descriptor = binding.map(|&(set, binding)| DescriptorSlot {
                set,
                binding,
                element: detail(3),
            });
        }
        Some(Finding {
            details,
            command: words[field::COMMAND],
            buffer: (kind == PointerOutOfBounds).then_some(subject),
        })
    }

    /// What the record's invocation read, once it has ended and if it got a page. `word` reads the
    /// [`logs`](crate::logs) block.
    pub fn recording(&self, record: &Record, word: impl Fn(usize) -> u32) -> Option<Recording> {
        let check = self.list.get(record.0[field::CHECK] as usize)?;
        let constant_words = self.constants.iter().map(|it| it.1 as usize).sum();
        let mut page = crate::logs::find(word, record.0[field::LOG_KEY], constant_words)?;
        let mut words = page.constants.iter().map(|it| u64::from(*it));
        let constant = |&(number, size): &(u32, u32)| {
            let low = words.next()?;
            Some((
                number,
                Hex(if size > 1 {
                    words.next()? << 32 | low
                } else {
                    low
                }),
            ))
        };
        let length = record.0[field::LOG_LENGTH];
        page.words.truncate(length as usize);
        Some(Recording {
            sites: self.logged.clone(),
            constants: self.constants.iter().map_while(constant).collect(),
            words: page.words,
            stop: check.stop,
            was_chosen: page.is_long,
            is_unverified: !page.is_verified,
            is_chosen_next: false,
            length,
        })
    }

    fn call_stack(&self, mut function: u32, mut path: u32) -> Vec<CodeSite> {
        let mut stack = Vec::new();
        while stack.len() < self.calls.len() {
            let taken = |call: &&Call| {
                call.callee == function && path >= call.first && path - call.first < call.count
            };
            let Some(call) = self.calls.iter().find(taken) else {
                break;
            };
            stack.push(call.site);
            (function, path) = (call.site.function, path - call.first);
        }
        stack
    }
}

impl Check {
    fn values_from(&self, words: &[u32]) -> Vec<CapturedValue> {
        let mut words = words.iter().map(|&word| u64::from(word));
        let filled = |value: &CapturedValue| {
            let low = words.next()?;
            let high = if value.width > 32 { words.next()? } else { 0 };
            Some(CapturedValue {
                bits: Hex(high << 32 | low),
                ..*value
            })
        };
        self.values.iter().map_while(filled).collect()
    }
}

fn kind_of(problem: u32) -> Option<GuardFindingKind> {
    use GuardFindingKind::*;
    Some(match problem {
        problem::POINTER_OUT_OF_BOUNDS => PointerOutOfBounds,
        problem::WILD_POINTER => WildPointer,
        problem::BUFFER_INDEX | problem::BUFFER_RANGE => BufferIndex,
        problem::ARRAY_INDEX => ArrayIndex,
        problem::DESCRIPTOR_INDEX => DescriptorIndex,
        problem::NEVER_WRITTEN => DescriptorNeverWritten,
        problem::DESTROYED => DescriptorDestroyed,
        problem::LOOP_LIMIT => LoopLimit,
        problem::BREAKPOINT => Breakpoint,
        _ => return None,
    })
}
