//! From the work, timestamps and boundaries of one queue, in order, to its regions.
//!
//! A boundary needs no timestamp of its own: any in the same gap between two pieces of work will do.
//! So a region is timed across command buffers and submits, and where none may be written beside it.

use std::borrow::Cow;

use crate::record::{Kind, Region, SEPARATOR, Span};

/// An application that never closes its labels must not grow the stack for ever.
const MAX_DEPTH: usize = 64;
const MAX_NAME_CHARACTERS: usize = 200;
const NEVER_CLOSED: &str = "it was never closed";

#[derive(Clone, Copy)]
struct Moment {
    at: u64,
    /// Of the queue, until then.
    idle: u64,
}

struct Open {
    kind: Kind,
    path: String,
    /// `None` until work follows.
    begin: Option<Result<Moment, &'static str>>,
    passes: u32,
    crosses: bool,
}

#[derive(Default)]
pub struct Timeline {
    open: Vec<Open>,
    /// Closed in this gap before it had a timestamp.
    closed: Vec<Open>,
    /// The first and the last timestamp since the last work.
    gap: Option<(Moment, Moment)>,
    last: Option<Moment>,
    passes_in_submission: u32,
    finished: Vec<Region>,
}

impl Timeline {
    pub fn begin_submission(&mut self) {
        self.passes_in_submission = 0;
    }

    /// A timestamp before which the queue had nothing to run.
    pub fn stamp_after_idling(&mut self, at: u64) {
        if let Some(last) = &mut self.last {
            last.idle += at.saturating_sub(last.at);
        }
        self.stamp(at);
    }

    pub fn stamp(&mut self, at: u64) {
        let idle = self.last.map_or(0, |last| last.idle);
        let now = Moment { at, idle };
        self.last = Some(now);
        self.gap.get_or_insert((now, now)).1 = now;
        self.end_closed(Ok(now));
    }

    /// `why` says what kept a timestamp from coming before it, should there be none.
    pub fn work(&mut self, why: &'static str) {
        self.end_closed(Err(why));
        let begin = self.gap.take().map(|(_, last)| last).ok_or(why);
        let new = self.open.iter_mut().rev();
        new.take_while(|open| open.begin.is_none())
            .for_each(|open| open.begin = Some(begin));
    }

    /// A pass is named by its number and then `name`; a run has no name.
    pub fn open(&mut self, kind: Kind, name: &str) {
        let is_run = matches!(kind, Kind::Run(_));
        // A label may outlast the pass in which it begins, so no pass is part of its path.
        let parent = (self.open.iter_mut().rev()).find(|open| is_run || open.kind != Kind::Pass);
        let (around, passes) = match parent {
            Some(parent) => (Some(&parent.path), &mut parent.passes),
            None => (None, &mut self.passes_in_submission),
        };
        let path = match kind {
            Kind::Run(_) => around.cloned().unwrap_or_default(),
            Kind::Pass => {
                *passes = passes.saturating_add(1);
                join(around, &format!("render pass {passes} {name}"))
            }
            Kind::Label | Kind::QueueLabel => join(around, name),
        };
        if !is_run && self.open.len() >= MAX_DEPTH {
            let oldest = self.open.remove(0);
            self.end(oldest, Err(NEVER_CLOSED));
        }
        self.open.push(Open {
            kind,
            path,
            begin: None,
            passes: 0,
            crosses: false,
        });
    }

    /// Closes the innermost region that `is_meant` picks, if there is one.
    pub fn close(&mut self, is_meant: impl Fn(&Kind) -> bool) {
        let Some(position) = self.open.iter().rposition(|open| is_meant(&open.kind)) else {
            return;
        };
        let mut region = self.open.remove(position);
        region.crosses = self.open[position..]
            .iter()
            .any(|inner| inner.begin.is_some());
        match self.gap {
            Some((first, _)) => self.end(region, Ok(first)),
            None => self.closed.push(region),
        }
    }

    /// Gives up on all that is not over.
    pub fn abandon(&mut self, why: &'static str) {
        self.end_closed(Err(why));
        while let Some(region) = self.open.pop() {
            self.end(region, Err(NEVER_CLOSED));
        }
    }

    /// The regions that have ended since the last call, the innermost first.
    pub fn take_finished(&mut self) -> impl Iterator<Item = Region> {
        self.finished.drain(..)
    }

    fn end_closed(&mut self, end: Result<Moment, &'static str>) {
        let mut closed = std::mem::take(&mut self.closed);
        closed.drain(..).for_each(|region| self.end(region, end));
        self.closed = closed;
    }

    fn end(&mut self, region: Open, end: Result<Moment, &'static str>) {
        let span = |begin: Moment, end: Moment| Span {
            begin: begin.at,
            end: end.at,
            busy: (end.at.saturating_sub(begin.at)).saturating_sub(end.idle - begin.idle),
        };
        let begin = region.begin.unwrap_or(end);
        let time = begin.and_then(|begin| Ok(span(begin, end?)));
        self.finished.push(Region {
            kind: region.kind,
            path: region.path,
            time: time.map_err(Cow::Borrowed),
            crosses: region.crosses,
        });
    }
}

fn join(around: Option<&String>, name: &str) -> String {
    let mut path = String::new();
    if let Some(around) = around {
        // Labels that are never closed would make each path longer than the last.
        let names = around.split(SEPARATOR);
        let too_many = (names.clone().count() + 1).saturating_sub(MAX_DEPTH);
        for name in names.skip(too_many) {
            path.push_str(name);
            path.push(SEPARATOR);
        }
    }
    path.extend(name.chars().take(MAX_NAME_CHARACTERS));
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name(` and `)` are a label, `[` and `]` a pass, `w` work, `5` a timestamp and `_5` one after idling.
    fn play(script: &str) -> Vec<String> {
        let mut timeline = Timeline::default();
        for step in script.split(' ') {
            match (step, step.strip_suffix('('), step.strip_prefix('_')) {
                ("w", ..) => timeline.work("none fits"),
                (")", ..) => timeline.close(|kind| *kind == Kind::Label),
                ("[", ..) => timeline.open(Kind::Pass, "(1x1)"),
                ("]", ..) => timeline.close(|kind| *kind == Kind::Pass),
                (_, Some(name), _) => timeline.open(Kind::Label, name),
                (_, _, Some(at)) => timeline.stamp_after_idling(at.parse().unwrap()),
                (at, ..) => timeline.stamp(at.parse().unwrap()),
            }
        }
        timeline.abandon("over");
        let describe = |region: Region| {
            let time = match region.time {
                Ok(Span { begin, end, busy }) => format!("{begin}-{end} {busy}"),
                Err(why) => why.into(),
            };
            let crosses = if region.crosses { " crosses" } else { "" };
            format!("{}: {time}{crosses}", region.path.replace(SEPARATOR, "/"))
        };
        timeline.take_finished().map(describe).collect()
    }

    #[test]
    fn neighbours_share_a_timestamp() {
        assert_eq!(
            play("f( a( 1 w ) b( 4 w ) ) 9"),
            ["f/a: 1-4 3", "f/b: 4-9 5", "f: 1-9 8"]
        );
    }

    #[test]
    fn a_label_across_submits_leaves_out_the_idle_time() {
        assert_eq!(
            play("_0 f( 1 w 5 6 _100 101 w 103 104 _200 ) 201"),
            ["f: 1-103 8"]
        );
    }

    #[test]
    fn a_boundary_with_no_timestamp_beside_it_spoils_only_its_own_region() {
        assert_eq!(
            play("f( 1 w a( w ) 5 w b( 6 w ) w ) 9"),
            ["f/a: none fits", "f/b: none fits", "f: 1-9 8"]
        );
    }

    #[test]
    fn an_empty_label_takes_no_time() {
        assert_eq!(play("1 w a( ) 3 w"), ["a: 3-3 0"]);
    }

    #[test]
    fn passes_are_numbered_within_their_label_and_may_cross_one() {
        assert_eq!(
            play("f( [ 1 w ] [ 2 w a( 3 w ] 4 w ) ) 5"),
            [
                "f/render pass 1 (1x1): 1-2 1",
                "f/render pass 2 (1x1): 2-4 2 crosses",
                "f/a: 3-5 2",
                "f: 1-5 4"
            ]
        );
    }

    #[test]
    fn unbalanced_labels_are_bounded_and_reported() {
        assert_eq!(play(") a( 1 w"), ["a: it was never closed"]);
        let regions = play(&["a( 1 w"; 500].join(" "));
        assert_eq!(regions.len(), 500);
        assert!(regions.iter().all(|region| region.len() < 3 * MAX_DEPTH));
    }
}
