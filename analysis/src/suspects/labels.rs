//! Debug labels as a tree, so that a command holds its whole path in one index.

use crate::wording::clipped;

pub(crate) type LabelId = Option<usize>;

#[derive(Default)]
pub(crate) struct Labels<'a> {
    nodes: Vec<(LabelId, &'a str)>,
}

impl<'a> Labels<'a> {
    pub fn open(&mut self, parent: LabelId, text: &'a str) -> LabelId {
        self.nodes.push((parent, text));
        Some(self.nodes.len() - 1)
    }

    pub fn parent(&self, label: LabelId) -> LabelId {
        self.nodes[label?].0
    }

    /// Outermost first. Labels that are never closed pile up, so only the innermost are kept.
    pub fn path(&self, label: LabelId, max_depth: usize) -> Vec<String> {
        let mut outwards = std::iter::successors(label, |at| self.nodes[*at].0);
        let kept = outwards.by_ref().take(max_depth);
        let mut path: Vec<_> = kept.map(|at| clipped(self.nodes[at].1)).collect();
        path.extend(outwards.next().map(|_| "...".to_owned()));
        path.reverse();
        path
    }
}
