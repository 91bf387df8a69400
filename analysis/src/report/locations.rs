//! From instructions to source lines.

use std::collections::HashSet;

use crate::evidence::case::{Case, ShaderSite};
use crate::model::{Certainty, Location, Loop};
use crate::verdict::Judgement;

const MAX_SITES: usize = 512;
const MAX_LISTED: usize = 32;
/// Each may have to be decompiled.
const MAX_SHADERS: usize = 8;

/// The one line of the bad access, or else the candidates.
pub(crate) fn of_access(case: &Case, finding: &Judgement) -> (Option<Location>, Vec<Location>) {
    let mut sites = finding.sites.clone();
    sites.sort_unstable();
    sites.dedup();
    let certainty = match finding.sites_are_all {
        true => finding.verdict.certainty.max(Certainty::Inferred),
        false => Certainty::Possible,
    };
    let by_shader = sites.chunk_by(|a, b| a.0 == b.0).take(MAX_SHADERS);
    let mut located = 0;
    let mut lines = HashSet::new();
    let mut candidates = Vec::new();
    for (shader, site) in by_shader.flatten().take(MAX_SITES) {
        let Some(location) = case.shaders[*shader].locate(*site, certainty) else {
            continue;
        };
        located += 1;
        if lines.insert((
            location.shader.clone(),
            location.file.clone(),
            location.line,
        )) {
            candidates.push(location);
        }
    }
    if candidates.len() == 1 && located == sites.len() {
        return (candidates.pop(), Vec::new());
    }
    candidates.truncate(MAX_LISTED);
    candidates
        .iter_mut()
        .for_each(|it| it.certainty = Certainty::Possible);
    (None, candidates)
}

/// The loop that the verdict names, or else those of the leading suspects whose exit depends on data.
pub(crate) fn loops(case: &Case, finding: &Judgement) -> Vec<Loop> {
    if let [site] = finding.sites[..] {
        let certainty = match finding.sites_are_all && !case.snapshot.commands_are_cut {
            true => Certainty::Inferred,
            false => Certainty::Possible,
        };
        let first = &finding.blamed[..finding.blamed.len().min(1)];
        return Vec::from_iter(describe_loop(case, first, site, certainty));
    }
    let mut programs = HashSet::new();
    let mut seen = HashSet::new();
    let leaders = case.leaders();
    let shaders = leaders
        .iter()
        .filter(|rank| programs.insert(case.program_of[**rank]))
        .flat_map(|rank| case.shaders_of(*rank))
        .filter(|it| seen.insert(**it));
    let with_loops =
        shaders.filter_map(|it| Some((*it, &case.shaders[*it].code.as_ref()?.analysis.loops)));
    let sites = with_loops
        .filter(|(_, loops)| !loops.is_empty())
        .take(MAX_SHADERS)
        .flat_map(|(shader, loops)| loops.iter().map(move |it| (shader, it.site)));
    let loops = sites.filter_map(|site| describe_loop(case, &leaders, site, Certainty::Possible));
    loops.take(MAX_LISTED).collect()
}

fn describe_loop(
    case: &Case,
    ranks: &[usize],
    site: ShaderSite,
    certainty: Certainty,
) -> Option<Loop> {
    let shader = &case.shaders[site.0];
    let loops = &shader.code.as_ref()?.analysis.loops;
    // A loop with constant bounds is not among them.
    let found = loops
        .binary_search_by_key(&site.1, |it| it.site)
        .ok()
        .map(|at| &loops[at]);
    let pushed = found.into_iter().flat_map(|it| &it.push_constants);
    Some(Loop {
        location: shader.locate(site.1, certainty)?,
        push_constants: pushed.map(|it| it.name.clone()).collect(),
        reads_memory: found.is_some_and(|it| it.reads_memory),
        values: super::values::of_loop(case, ranks, site),
    })
}
