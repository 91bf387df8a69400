//! Copies that wait for a query which no command writes.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;

use crashtrace_dump::{Command, Effect, ObjectId};

use super::Violation;
use crate::evidence::arguments::{Arguments, object, plain_name};
use crate::evidence::case::Case;
use crate::evidence::objects::describe;
use crate::evidence::suspects::Stream;
use crate::model::VerdictKind;
use crate::wording::listed;

const FIX: &str = "write every query of the range, also for a pass that is skipped, or copy with VK_QUERY_RESULT_WITH_AVAILABILITY_BIT in place of WAIT";
const WAIT: u64 = 0x2;
/// Inside a pass, a query takes one slot for each view.
const MOST_VIEWS: u64 = 32;
const MAX_QUERIES: u64 = 4096;
const MAX_STEPS: usize = 1 << 22;

struct Change {
    queue: usize,
    position: usize,
    queries: Range<u64>,
    is_reset: bool,
}

pub(super) struct Queries<'c, 'a> {
    case: &'c Case<'a>,
    /// By pool, in order. `None` if the dump does not have all their arguments.
    changes: OnceCell<Option<HashMap<ObjectId, Vec<Change>>>>,
    steps_left: Cell<usize>,
}

impl<'c, 'a> Queries<'c, 'a> {
    pub fn new(case: &'c Case<'a>) -> Self {
        Self {
            case,
            changes: OnceCell::new(),
            steps_left: MAX_STEPS.into(),
        }
    }

    pub fn check(
        &self,
        queue: usize,
        position: usize,
        command: &Command,
        ranks: &[usize],
    ) -> Option<Violation> {
        (command.name.starts_with("vkCmdCopyQueryPoolResults")).then_some(())?;
        let arguments = Arguments::of(command);
        let flags = arguments
            .number("flags")
            .or(arguments.number("queryResultFlags"));
        (flags? & WAIT != 0).then_some(())?;
        let pool = object(self.case.objects(), command, "queryPool")?;
        let changes = self
            .changes
            .get_or_init(|| changes(self.case).filter(|_| !self.case.snapshot.commands_are_cut))
            .as_ref()?
            .get(&pool.id)
            .map_or(&[][..], Vec::as_slice);
        let (first, count) = (
            arguments.number("firstQuery")?,
            arguments.number("queryCount")?.min(MAX_QUERIES),
        );
        self.steps_left.set(
            self.steps_left
                .get()
                .checked_sub(changes.len().saturating_mul(count as usize))?,
        );
        // `Some(true)` if it was reset last, and `None` if the pending work does not touch it.
        let state = |query: &u64| {
            let of_it = || changes.iter().filter(|it| it.queries.contains(query));
            if of_it().any(|it| it.queue != queue && !it.is_reset) {
                return Some(false);
            }
            of_it()
                .rfind(|it| it.queue == queue && it.position < position)
                .map(|it| it.is_reset)
        };
        let those = |wanted| {
            Vec::from_iter((first..first.saturating_add(count)).filter(|it| state(it) == wanted))
        };
        // Finished work may have written the others, so they count only if this copy is all that was running.
        let is_alone = ranks == [0]
            && self.case.leaders().len() == 1
            && self.case.snapshot.trigger != crashtrace_dump::Trigger::Requested;
        let (reset, unseen) = (those(Some(true)), those(None));
        let (queries, how) = match reset.is_empty() {
            false => (&reset, "reset and never written"),
            true if is_alone && !unseen.is_empty() => (&unseen, "written by no pending command"),
            true => return None,
        };
        let (noun, verb) = if queries.len() == 1 {
            ("query", "was")
        } else {
            ("queries", "were")
        };
        let (numbers, which) = (listed(queries.iter().map(u64::to_string)), describe(pool));
        Some(Violation {
            kind: VerdictKind::UnwrittenQuery,
            text: format!("waits for {noun} {numbers} of {which}, which {verb} {how}"),
            fix: FIX.into(),
            object: Some(pool.id),
            is_often_harmless: reset.is_empty(),
            ..Violation::default()
        })
    }
}

fn changes(case: &Case) -> Option<HashMap<ObjectId, Vec<Change>>> {
    let mut all: HashMap<_, Vec<_>> = HashMap::new();
    for (queue, stream) in case.execution.streams.iter().enumerate() {
        for (position, entry) in stream.entries.iter().enumerate() {
            let Some(command) = entry.command() else {
                continue;
            };
            let (number, name) = (|it| Arguments::of(command).number(it), plain_name(command));
            let count = match name {
                "ResetQueryPool" => number("queryCount")?,
                "WriteAccelerationStructuresProperties" => number("accelerationStructureCount")?,
                "WriteMicromapsProperties" => number("micromapCount")?,
                "WriteTimestamp" | "EndQuery" | "EndQueryIndexed" => views_at(stream, position),
                // Video commands may write queries that are chained to their info.
                _ if name.contains("Video") => return None,
                _ => continue,
            };
            let first = number("firstQuery").or(number("query"))?;
            if let Some(pool) = object(case.objects(), command, "queryPool") {
                all.entry(pool.id).or_default().push(Change {
                    queue,
                    position,
                    queries: first..first.saturating_add(count),
                    is_reset: name == "ResetQueryPool",
                });
            }
        }
    }
    Some(all)
}

/// The most are assumed where the dump does not tell.
fn views_at(stream: &Stream, position: usize) -> u64 {
    let Some(begin) = stream.entries[position]
        .place
        .pass
        .and_then(|it| stream.entries[it].command())
    else {
        return 1;
    };
    if let Some(Effect::BeginPass {
        views: Some(views), ..
    }) = begin.effect
    {
        return views.max(1).into();
    }
    (Arguments::of(begin).number("viewMask"))
        .map_or(MOST_VIEWS, |mask| mask.count_ones().max(1).into())
}
