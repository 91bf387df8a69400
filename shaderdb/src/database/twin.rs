//! Finds the debug build of a shader. Whatever an index says, a twin is read and checked.

use std::cmp::Reverse;
use std::fmt;

use super::{Database, Entry, read_spirv_file};
use crate::source::disagreement;
use crate::{DebugLevel, Identity, Module};

/// Modules that are read from one database for one shader, the most promising first.
const MAX_CANDIDATES: usize = 16;

/// From the strongest evidence to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MatchedBy {
    ExactHash,
    BuildId,
    StructuralHash,
}

impl fmt::Display for MatchedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactHash => "exact hash",
            Self::BuildId => "build identifier",
            Self::StructuralHash => "structural hash",
        })
    }
}

/// A module with the same code as the one looked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Twin {
    pub module: Module,
    /// The file's path, or what was passed to `try_code`.
    pub origin: String,
    pub matched_by: MatchedBy,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lookup {
    pub twin: Option<Twin>,
    /// What was tried, where, and with what result.
    pub steps: Vec<String>,
    /// Another twin is as likely and names other source lines. This is among the steps too.
    pub conflict: Option<String>,
}

pub struct TwinSearch {
    wanted: Identity,
    twins: Vec<(Rank, Twin)>,
    steps: Vec<String>,
}

/// Lines come first, then the evidence that it is the very build, then source text.
type Rank = (Reverse<DebugLevel>, MatchedBy, Reverse<DebugLevel>);

fn rank(matched_by: MatchedBy, level: DebugLevel) -> Rank {
    (
        Reverse(level.min(DebugLevel::Lines)),
        matched_by,
        Reverse(level),
    )
}

impl TwinSearch {
    pub fn new(wanted: Identity) -> Self {
        Self {
            wanted,
            twins: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Considers one module from elsewhere, such as the application's look-up callback.
    pub fn try_code(&mut self, origin: &str, code: &[u8]) {
        let result = match Module::parse(code) {
            Ok(module) => self.consider(origin.into(), module),
            Err(error) => format!("not used: {error}"),
        };
        self.steps.push(format!("{origin}: {result}"));
    }

    pub fn try_database(&mut self, database: &Database) {
        let place = format!("database {}", database.root.display());
        let catalog = database.catalog();
        let ranked = |entry: &Entry| Some(rank(self.compare(&entry.identity)?, entry.debug_level));
        let mut candidates: Vec<_> = catalog
            .entries
            .iter()
            .filter_map(|entry| Some((ranked(entry)?, entry)))
            .collect();
        candidates.sort_by_key(|&(rank, entry)| (rank, entry.identity.hash));
        candidates.dedup_by_key(|(_, entry)| entry.identity.hash);

        if candidates.is_empty() {
            let (tried, count) = (self.keys(), catalog.entries.len());
            self.steps.push(format!(
                "{place}: no match by {tried} among {count} modules"
            ));
        }
        for (_, entry) in candidates.iter().take(MAX_CANDIDATES) {
            let file = entry
                .path
                .strip_prefix(&database.root)
                .unwrap_or(&entry.path)
                .display();
            let result = match read_spirv_file(&entry.path) {
                Ok(module) => format!(
                    "{file}: {}",
                    self.consider(entry.path.display().to_string(), module)
                ),
                Err(error) => format!("not used: {error}"),
            };
            self.steps.push(format!("{place}: {result}"));
        }
        if candidates.len() > MAX_CANDIDATES {
            self.steps.push(format!(
                "{place}: {} more matches were not read",
                candidates.len() - MAX_CANDIDATES
            ));
        }
        let same_build = |entry: &&Entry| self.has_same_build_id(&entry.identity);
        if let Some(entry) = catalog
            .entries
            .iter()
            .filter(same_build)
            .find(|it| self.compare(&it.identity).is_none())
        {
            let file = entry.path.display();
            self.steps.push(format!(
                "{place}: {file}: not used: same build identifier, but different code"
            ));
        }
        if let Some(first) = catalog.problems.first() {
            self.steps.push(format!(
                "{place}: {} unreadable, the first: {first}",
                catalog.problems.len()
            ));
        }
        if catalog.timed_out {
            self.steps.push(format!("{place}: time ran out before all of it was read; `crashtrace report --shader-db` has no limit"));
        }
    }

    pub fn finish(mut self) -> Lookup {
        self.twins.sort_by_key(|(rank, _)| *rank);
        // A weaker match may still supply the text for the strongest one's lines.
        let agrees = |twin: &Twin| {
            self.twins
                .iter()
                .take(1)
                .all(|(_, best)| disagreement(&best.module, &twin.module).is_none())
        };
        let with_text = self
            .twins
            .iter()
            .position(|((.., level), twin)| level.0 == DebugLevel::Source && agrees(twin));
        self.twins.drain(..with_text.unwrap_or(0));
        let mut twins = self.twins.into_iter().map(|(_, twin)| twin);
        let twin = twins.next();
        let conflict = twin.as_ref().and_then(|best| {
            twins.filter(|other| other.matched_by == best.matched_by).find_map(|other| {
                let difference = disagreement(&best.module, &other.module)?;
                let (used, other) = (&best.origin, &other.origin);
                Some(format!("two twins disagree: {used} and {other} have the same code, but {difference}; the first is used"))
            })
        });
        self.steps.extend(conflict.clone());
        Lookup {
            twin,
            steps: self.steps,
            conflict,
        }
    }

    /// A build identifier alone counts only where the code cannot be compared: a line is carried
    /// over by the position of its instruction, which other code would shift.
    fn compare(&self, other: &Identity) -> Option<MatchedBy> {
        let same_code = self
            .wanted
            .structural_hash
            .map(|hash| Some(hash) == other.structural_hash);
        if self.wanted.hash == other.hash {
            Some(MatchedBy::ExactHash)
        } else if self.has_same_build_id(other) && same_code != Some(false) {
            Some(MatchedBy::BuildId)
        } else {
            (same_code == Some(true)).then_some(MatchedBy::StructuralHash)
        }
    }

    fn has_same_build_id(&self, other: &Identity) -> bool {
        self.wanted.build_id.is_some() && self.wanted.build_id == other.build_id
    }

    fn consider(&mut self, origin: String, module: Module) -> String {
        let identity = module.identity();
        let Some(matched_by) = self.compare(&identity) else {
            return match self.has_same_build_id(&identity) {
                true => "not used: same build identifier, but different code".into(),
                false => format!("not used: its code differs (no match by {})", self.keys()),
            };
        };
        let level = module.debug_level();
        if self
            .twins
            .iter()
            .all(|(_, twin)| twin.module.hash() != module.hash())
        {
            self.twins.push((
                rank(matched_by, level),
                Twin {
                    module,
                    origin,
                    matched_by,
                },
            ));
        }
        format!("match by {matched_by}, with {level}")
    }

    fn keys(&self) -> &'static str {
        match (&self.wanted.build_id, self.wanted.structural_hash) {
            (Some(_), Some(_)) => "exact hash, build identifier or structural hash",
            (Some(_), None) => "exact hash or build identifier",
            (None, Some(_)) => "exact hash or structural hash",
            (None, None) => "exact hash",
        }
    }
}
