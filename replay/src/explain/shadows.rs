//! Brings a variable back into view once an inner one of the same name is done with.
//!
//! Most modules do not record scopes, so a variable is taken to last from its first use to its last.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use crate::code::Code;

/// No source hides more at once.
const MAX_HIDDEN: usize = 64;

struct Hidden {
    call: usize,
    name: String,
    outer: (u32, Json),
    /// The statements of the inner variable.
    during: RangeInclusive<usize>,
}

pub(super) struct Shadows {
    /// By variable.
    lives: FxHashMap<u32, RangeInclusive<usize>>,
    /// By call and name: the variable in view, and its value.
    shown: FxHashMap<(usize, String), (u32, Json)>,
    hidden: Vec<Hidden>,
}

impl Shadows {
    pub fn of(code: &Code) -> Self {
        let mut lives = FxHashMap::<u32, RangeInclusive<usize>>::default();
        for (at, statement) in code
            .statements
            .iter()
            .enumerate()
            .filter(|it| it.1.site.is_some())
        {
            for &id in &statement.ids {
                let life = lives.entry(id).or_insert(at..=at);
                *life = *life.start()..=at;
            }
        }
        Self {
            lives,
            shown: FxHashMap::default(),
            hidden: Vec::new(),
        }
    }

    pub fn set(&mut self, call: usize, name: String, variable: u32, value: Json) -> Option<()> {
        let outer = self.shown.insert((call, name.clone()), (variable, value))?;
        let (around, during) = (
            self.lives.get(&outer.0)?,
            self.lives.get(&variable)?.clone(),
        );
        if outer.0 != variable && around.end() > during.end() && self.hidden.len() < MAX_HIDDEN {
            self.hidden.push(Hidden {
                call,
                name,
                outer,
                during,
            });
        }
        Some(())
    }

    /// Those that are in view again at that statement.
    pub fn uncovered(&mut self, call: usize, statement: usize) -> Vec<(String, Json)> {
        let is_over = |it: &mut Hidden| it.call == call && !it.during.contains(&statement);
        let over = Vec::from_iter(self.hidden.extract_if(.., is_over));
        let restore = |it: Hidden| {
            self.shown.insert((call, it.name.clone()), it.outer.clone());
            (it.name, it.outer.1)
        };
        over.into_iter().rev().map(restore).collect()
    }
}
