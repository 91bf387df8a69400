//! A place among the steps, and the variables there.

use std::collections::{BTreeSet, HashMap};

use crashtrace_analysis::views::{Step, Stepping};
use crashtrace_manifest::is_same_file;
use serde_json::{Map, Value};

/// It stands before its step's line, except at the last step, where all that is known has happened.
pub struct Cursor {
    pub stepping: Stepping,
    pub at: usize,
    /// By the editor's name for the file.
    pub breakpoints: HashMap<String, BTreeSet<u32>>,
    depths: Vec<usize>,
}

/// One row of the call stack.
pub struct Frame<'a> {
    pub call: usize,
    pub function: Option<&'a str>,
    pub place: Option<(&'a str, u32)>,
}

impl Cursor {
    /// There is at least one step.
    pub fn new(stepping: Stepping) -> Self {
        Self {
            depths: stepping.walk.depths(),
            stepping,
            at: 0,
            breakpoints: HashMap::new(),
        }
    }

    pub fn step(&self) -> &Step {
        &self.stepping.walk.steps[self.at]
    }

    pub fn last(&self) -> usize {
        self.stepping.walk.steps.len() - 1
    }

    fn depth(&self, at: usize) -> usize {
        self.depths[self.stepping.walk.steps[at].call]
    }

    /// Coming back to a line from a call on it does not hit it again.
    pub fn hits_breakpoint(&self, at: usize) -> bool {
        let steps = &self.stepping.walk.steps;
        let step = &steps[at];
        let has_it = |(file, lines): (&String, &BTreeSet<u32>)| {
            lines.contains(&step.line) && is_same_file(file, &step.file)
        };
        let before = at
            .checked_sub(1)
            .map(|it| &self.stepping.walk.calls[steps[it].call]);
        self.breakpoints.iter().any(has_it)
            && before.is_none_or(|it| (it.caller, it.line) != (Some(step.call), Some(step.line)))
    }

    /// Moves as that request asks, or as far as it can; `None` for any other request.
    pub fn go(&mut self, request: &str) -> Option<()> {
        let depth = self.depth(self.at);
        let (is_forward, deepest) = match request {
            "stepIn" => (true, Some(usize::MAX)),
            "next" => (true, Some(depth)),
            "stepOut" => (true, depth.checked_sub(1)),
            "continue" => (true, None),
            "stepBack" => (false, Some(depth)),
            "reverseContinue" => (false, None),
            _ => return None,
        };
        let stops = |at: &usize| Some(self.depth(*at)) <= deepest || self.hits_breakpoint(*at);
        self.at = match is_forward {
            true => (self.at + 1..self.last())
                .find(stops)
                .unwrap_or(self.last()),
            false => (0..self.at).rfind(stops).unwrap_or(0),
        };
        Some(())
    }

    /// Innermost first.
    pub fn frames(&self) -> Vec<Frame<'_>> {
        let (step, mut frames) = (self.step(), Vec::new());
        let mut next = Some((step.call, Some((&*step.file, step.line))));
        while let Some((index, place)) = next {
            let call = &self.stepping.walk.calls[index];
            frames.push(Frame {
                call: index,
                function: call.function.as_deref(),
                place,
            });
            next = call
                .caller
                .map(|it| (it, call.file.as_deref().zip(call.line)));
        }
        frames
    }

    /// Those of a call, or with `None` the globals.
    pub fn variables(&self, call: Option<usize>) -> Map<String, Value> {
        let walk = &self.stepping.walk;
        let belongs = |step: &Step, name: &String| match walk.globals.contains(name) {
            true => call.is_none(),
            false => call == Some(step.call),
        };
        self.gathered(belongs, |it| &it.changed, Some(&self.step().arguments))
    }

    /// The latest value of each place in memory that was read.
    pub fn reads(&self) -> Map<String, Value> {
        self.gathered(|_, _| true, |it| &it.read, Some(&self.step().read))
    }

    pub fn writes(&self) -> Map<String, Value> {
        self.gathered(|_, _| true, |it| &it.wrote, None)
    }

    /// `early` is what is known of the present step before its line has run.
    fn gathered(
        &self,
        belongs: impl Fn(&Step, &String) -> bool,
        values: fn(&Step) -> &Map<String, Value>,
        early: Option<&Map<String, Value>>,
    ) -> Map<String, Value> {
        let done = self.stepping.walk.steps[..self.at]
            .iter()
            .map(|it| (it, values(it)));
        let present = if self.at == self.last() {
            Some(values(self.step()))
        } else {
            early
        };
        let mut all = Map::new();
        for (step, values) in done.chain(present.map(|it| (self.step(), it))) {
            let own = values.iter().filter(|(name, _)| belongs(step, name));
            all.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        }
        all
    }
}
