//! The replay as visits to source lines.

use std::collections::BTreeSet;
use std::rc::Rc;

use crashtrace_shaderdb::{Site, SourceView};
use rspirv::spirv::{Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::names::clipped;
use super::shadows::Shadows;
use super::{Names, values};
use crate::code::Type;
use crate::machine::{Base, Cell, Ending, Event, Replay, site};

/// Steps, frames and scalars in all.
const BUDGET: usize = 400_000;
/// Finding the function of a line may take a search through the source.
const MAX_PLACES: usize = 20_000;

/// One visit to a source line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Step {
    pub file: String,
    pub line: u32,
    pub function: Option<String>,
    /// The named variables that it set. A large array has only the element that changed.
    pub changed: Map<String, Json>,
    /// Those of them that were set before its line, as they were then: a function's arguments, and
    /// a variable that an inner one of the same name no longer hides.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub arguments: Map<String, Json>,
    /// What it read from, and wrote to, memory that is not the invocation's own.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub read: Map<String, Json>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub wrote: Map<String, Json>,
    /// An index into the calls.
    pub call: usize,
}

/// One run of a function, inlined or not. Variables belong to one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Call {
    pub function: Option<String>,
    /// The call that made it, and the file and the line there; `None` for the entry point.
    pub caller: Option<usize>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Steps {
    pub steps: Vec<Step>,
    pub calls: Vec<Call>,
    /// The names in `changed` that belong to no call.
    pub globals: BTreeSet<String>,
    /// There were too many to list, and the rest is left out.
    #[serde(skip)]
    pub is_cut: bool,
}

impl Steps {
    /// How many calls lie around each call.
    pub fn depths(&self) -> Vec<usize> {
        let mut depths = Vec::new();
        for call in &self.calls {
            depths.push(call.caller.map_or(0, |it| depths[it] + 1));
        }
        depths
    }
}

struct Spot {
    file: String,
    line: u32,
    /// Outermost first, and without `caller`.
    stack: Vec<Call>,
}

struct Walk<'a> {
    replay: &'a Replay<'a>,
    view: &'a SourceView,
    names: &'a Names<'a>,
    out: Steps,
    spots: FxHashMap<(Site, u32), Option<Rc<Spot>>>,
    /// The calls of the latest step, outermost first.
    open: Vec<usize>,
    /// The instructions that it has run. To meet one again is a new visit.
    sites: FxHashSet<Site>,
    /// What was set before the first line of a function, for its first step.
    early: Option<Step>,
    shadows: Shadows,
    spent: usize,
}

impl Replay<'_> {
    /// If it came to the finding, the last step is the finding's line.
    pub fn steps(&self, view: &SourceView, names: &Names) -> Steps {
        let mut walk = Walk {
            replay: self,
            view,
            names,
            out: Steps::default(),
            spots: FxHashMap::default(),
            open: Vec::new(),
            sites: FxHashSet::default(),
            early: Some(Step::default()),
            shadows: Shadows::of(self.code),
            spent: 0,
        };
        for event in &self.events {
            if walk.spent > BUDGET || walk.spots.len() > MAX_PLACES {
                walk.out.is_cut = true;
                return walk.out;
            }
            walk.take(event);
        }
        if self.ending == Ending::Reached {
            walk.sites.clear();
            walk.visit(site(self.finding.site), self.at, self.call);
        }
        walk.out
    }
}

impl Walk<'_> {
    fn take(&mut self, event: &Event) {
        let (replay, names) = (self.replay, self.names);
        let changed: fn(&mut Step) -> &mut Map<String, Json> = |it| &mut it.changed;
        match event {
            Event::Visit(statement, call) => {
                let it = &replay.code.statements[*statement as usize];
                let is_code = !matches!(
                    it.op(),
                    Op::Function | Op::FunctionParameter | Op::Label | Op::Phi
                );
                if let Some(site) = it.site.filter(|_| is_code) {
                    self.visit(site, *statement as usize, *call);
                }
            }
            Event::Enter => drop(self.early.get_or_insert_default()),
            Event::Defined(id, cells) => {
                self.note(
                    changed,
                    names.own(*id).cloned(),
                    &replay.types.of(*id),
                    cells,
                );
            }
            Event::Described(statement, cells, indices) => {
                let inst = replay.code.statements[*statement as usize].inst;
                let name = names.of_debug_part(inst.arg(2), indices);
                self.note(changed, name, &replay.types.of(inst.arg(3)), cells);
            }
            Event::Changed(index, cells)
            | Event::Read(index, cells)
            | Event::Wrote(index, cells) => {
                let (place, name) = (
                    &replay.places[*index as usize],
                    names.of_place(replay, *index, None),
                );
                let is_global = place.class != StorageClass::Function
                    && matches!(place.base, Base::Id(id) if id == place.variable);
                match event {
                    Event::Read(..) => self.note(|it| &mut it.read, name, &place.ty, cells),
                    // An output that the invocation owns is among the changes.
                    Event::Wrote(..) if replay.code.is_own(place.class) => {}
                    Event::Wrote(..) => self.note(|it| &mut it.wrote, name, &place.ty, cells),
                    _ => {
                        self.out.globals.extend(name.clone().filter(|_| is_global));
                        self.note(changed, name.clone(), &place.ty, cells);
                        let step = self
                            .out
                            .steps
                            .last()
                            .filter(|_| self.early.is_none() && !is_global);
                        if let (Some(step), Some(name), Base::Id(id)) = (step, name, place.base)
                            && let Some(value) = step.changed.get(&name)
                        {
                            self.shadows.set(step.call, name, id, value.clone());
                        }
                    }
                }
            }
        }
    }

    fn note(
        &mut self,
        list: fn(&mut Step) -> &mut Map<String, Json>,
        name: Option<String>,
        ty: &Type,
        cells: &[Cell],
    ) {
        let step = self.early.as_mut().or(self.out.steps.last_mut());
        if let Some((name, step)) = name.zip(step).filter(|_| !ty.is_opaque()) {
            self.spent += cells.len() * ty.depth();
            if self.spent <= BUDGET {
                list(step).insert(name, values::of_value(self.names, ty, cells));
            }
        }
    }

    fn spot(&mut self, site: Site, call: u32) -> Option<Rc<Spot>> {
        let locate = || {
            let calls = Vec::from_iter(self.replay.call_sites(call));
            let location = self.view.locate_called(site, &calls)?;
            let (mut stack, mut from) = (Vec::new(), (None, None));
            for frame in location.call_stack.iter().rev() {
                stack.push(Call {
                    function: frame.function.as_deref().map(clipped),
                    caller: None,
                    file: from.0,
                    line: from.1,
                });
                from = (frame.file.as_deref().map(clipped_path), frame.line);
            }
            self.spent += stack.len();
            Some(Rc::new(Spot {
                file: clipped_path(&location.file),
                line: location.line,
                stack,
            }))
        };
        self.spots
            .entry((site, call))
            .or_insert_with(locate)
            .clone()
    }

    fn visit(&mut self, site: Site, statement: usize, call: u32) {
        let Some(spot) = self.spot(site, call) else {
            return;
        };
        let calls = &mut self.out.calls;
        let is_open = |(index, wanted): &(&usize, &Call)| {
            let call = &calls[**index];
            (&call.function, &call.file, call.line) == (&wanted.function, &wanted.file, wanted.line)
        };
        let kept = self
            .open
            .iter()
            .zip(&spot.stack)
            .take_while(is_open)
            .count();
        self.open.truncate(kept);
        for wanted in &spot.stack[kept..] {
            let caller = self.open.last().copied();
            self.open.push(calls.len());
            calls.push(Call {
                caller,
                ..wanted.clone()
            });
            self.spent += 2;
        }
        let (call, early) = (self.open.last().copied().unwrap_or(0), self.early.take());
        let is_same = |it: &Step| (it.call, it.line, &it.file) == (call, spot.line, &spot.file);
        if self.out.steps.last().is_some_and(is_same) && self.sites.insert(site) {
            return;
        }
        self.sites = FxHashSet::from_iter([site]);
        self.spent += 3;
        let mut early = early.unwrap_or_default();
        early
            .changed
            .extend(self.shadows.uncovered(call, statement));
        self.out.steps.push(Step {
            file: spot.file.clone(),
            line: spot.line,
            function: spot.stack.last().and_then(|it| it.function.clone()),
            call,
            arguments: early.changed.clone(),
            ..early
        });
    }
}

/// Every step has a copy. The end of a path says the most.
fn clipped_path(path: &str) -> String {
    const MAX_CHARS: usize = 400;
    path.chars()
        .skip(path.chars().count().saturating_sub(MAX_CHARS))
        .collect()
}
