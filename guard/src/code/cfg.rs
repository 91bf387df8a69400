//! Predecessors and dominators. Blocks are named by their index in the function.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Function;

pub(crate) struct Cfg {
    by_label: FxHashMap<u32, usize>,
    /// Unreachable ones too, each once.
    pub predecessors: Vec<Vec<usize>>,
    /// `None` for a block that cannot be reached; the first block is its own.
    dominator: Vec<Option<usize>>,
    /// In post-order, so a block's number is below its dominators'.
    number: Vec<usize>,
}

impl Cfg {
    pub fn of(function: &Function) -> Self {
        let blocks = &function.blocks;
        let by_label: FxHashMap<_, _> = blocks.iter().map(|it| it.label).zip(0..).collect();
        let mut successors = vec![Vec::new(); blocks.len()];
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (from, block) in blocks.iter().enumerate() {
            for &to in block.successors().iter().filter_map(|it| by_label.get(it)) {
                let known: &mut Vec<usize> = &mut predecessors[to];
                if known.last() != Some(&from) {
                    known.push(from);
                    successors[from].push(to);
                }
            }
        }
        let order = post_order(successors);
        let mut cfg = Self {
            by_label,
            predecessors,
            dominator: vec![None; blocks.len()],
            number: vec![0; blocks.len()],
        };
        for (number, &block) in order.iter().enumerate() {
            cfg.number[block] = number;
        }
        // Structured control flow is reducible, so one pass in reverse post-order is enough.
        cfg.dominator[0] = Some(0);
        for &block in order.iter().rev().skip(1) {
            let earlier = cfg.predecessors[block].iter().copied();
            let earlier = earlier.filter(|it| cfg.is_reachable(*it));
            cfg.dominator[block] = earlier.reduce(|a, b| cfg.common_dominator(a, b));
        }
        cfg
    }

    pub fn block(&self, label: u32) -> Option<usize> {
        self.by_label.get(&label).copied()
    }

    pub fn is_reachable(&self, block: usize) -> bool {
        self.dominator[block].is_some()
    }

    /// The block's dominators, nearest first, without itself.
    pub fn dominators(&self, block: usize) -> impl Iterator<Item = usize> {
        let above = |block: &usize| self.dominator[*block].filter(|it| it != block);
        std::iter::successors(above(&block), above)
    }

    /// A block dominates itself.
    pub fn dominates(&self, a: usize, b: usize) -> bool {
        let mut candidates = std::iter::once(b).chain(self.dominators(b));
        candidates.find(|it| self.number[*it] >= self.number[a]) == Some(a)
    }

    /// The blocks from which the loop can still repeat.
    pub fn cycle(&self, header: usize, latch: usize) -> FxHashSet<usize> {
        let (mut found, mut pending) = (FxHashSet::from_iter([header]), vec![latch]);
        while let Some(block) = pending.pop() {
            if self.is_reachable(block) && found.insert(block) {
                pending.extend(&self.predecessors[block]);
            }
        }
        found
    }

    fn common_dominator(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            let lower = if self.number[a] < self.number[b] {
                &mut a
            } else {
                &mut b
            };
            *lower = self.dominator[*lower].unwrap_or(0);
        }
        a
    }
}

fn post_order(mut successors: Vec<Vec<usize>>) -> Vec<usize> {
    let mut seen = vec![false; successors.len()];
    let (mut order, mut path) = (Vec::new(), vec![0]);
    seen[0] = true;
    while let Some(&block) = path.last() {
        match successors[block].pop() {
            Some(next) if !std::mem::replace(&mut seen[next], true) => path.push(next),
            Some(_) => {}
            None => order.extend(path.pop()),
        }
    }
    order
}
