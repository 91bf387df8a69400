//! Holds the replay's values against those that the GPU computed.

use crashtrace_dump::GuardFindingKind;
use rspirv::spirv::Op;

use super::{Cell, NodeKind, Replay, Trust, site};
use crate::code::Scalar;

/// A guard captures no more.
const MAX_CAPTURED: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Mismatch {
    /// The statement that computed the value, and the one at which the GPU told it.
    pub computed_by: usize,
    pub seen_at: usize,
    pub own: Cell,
    pub gpu: Cell,
    /// The node of that computation, which gives the order.
    node: u32,
}

impl Replay<'_> {
    pub(super) fn compare_at_finding(&mut self) {
        let (finding, statements) = (self.finding, &self.code.statements);
        // A loop's values are those of the iteration before.
        if finding.kind == GuardFindingKind::LoopLimit {
            return;
        }
        for captured in finding.values.iter().take(MAX_CAPTURED) {
            let at = statements
                .iter()
                .position(|it| it.site == Some(site(captured.site)));
            if let Some(at) = at
                && let Ok(own) = self.scalar(statements[at].result())
                && matches!(own.scalar, Scalar::Int { .. } | Scalar::Bool)
            {
                self.compare(at, own, captured.bits.0);
            }
        }
        let access = &statements[self.at];
        if let Some(address) = finding.address.filter(|_| access.op() != Op::CopyMemory)
            && let Ok(own) = self.scalar(access.inst.arg(0))
            && (own.scalar, own.trust) == (Scalar::Address, Trust::Exact)
        {
            self.compare(self.at, own, address.0);
        }
    }

    pub(super) fn compare(&mut self, seen_at: usize, own: Cell, bits: u64) {
        let gpu = Cell::new(own.scalar, bits, Trust::Exact);
        if own.has_value() && own.bits == gpu.bits {
            return;
        }
        let mut node = own.node;
        while let NodeKind::Stored(..) = self.nodes[node as usize].kind {
            node = self.nodes[node as usize].parents[0];
        }
        let made = &self.nodes[node as usize];
        let mismatch = Mismatch {
            computed_by: if node == 0 {
                seen_at
            } else {
                made.statement as usize
            },
            node: if node == 0 { own.node } else { node },
            seen_at,
            own,
            gpu,
        };
        // A value that was only read may have been read twice, and changed in between.
        let is_exact = own.trust == Trust::Exact && made.kind == NodeKind::Computed;
        let first = match is_exact && !self.is_in_doubt {
            true => &mut self.mismatch,
            false => &mut self.excused,
        };
        if first.is_none_or(|it| (1..it.node).contains(&mismatch.node)) {
            *first = Some(mismatch);
        }
    }
}
