//! Code to put around and in place of instructions. The program stays as it is until the end, so
//! positions and dominators hold throughout.

use std::cell::RefCell;

use rspirv::spirv::Op;
use rustc_hash::FxHashMap;

use super::Builder;
use crate::code::{Inst, Pos, Program};

#[derive(Default)]
struct Edit {
    before: Vec<Inst>,
    instead: Option<Vec<Inst>>,
    after: Vec<Inst>,
}

pub(crate) struct Edits<'a> {
    b: &'a Builder<'a>,
    program: &'a Program<'a>,
    edits: RefCell<FxHashMap<Pos, Edit>>,
    prologue: RefCell<Vec<Inst>>,
}

impl<'a> Edits<'a> {
    pub fn new(b: &'a Builder<'a>, program: &'a Program<'a>) -> Self {
        Self {
            b,
            program,
            edits: RefCell::default(),
            prologue: RefCell::default(),
        }
    }

    fn edit<T>(&self, pos: Pos, write: impl FnOnce() -> T, keep: fn(&mut Edit, Vec<Inst>)) -> T {
        let (code, result) = self.b.capture(write);
        keep(self.edits.borrow_mut().entry(pos).or_default(), code);
        result
    }

    pub fn before<T>(&self, pos: Pos, write: impl FnOnce() -> T) -> T {
        self.edit(pos, write, |edit, code| edit.before.extend(code))
    }

    pub fn instead(&self, pos: Pos, write: impl FnOnce()) {
        self.edit(pos, write, |edit, code| edit.instead = Some(code));
    }

    pub fn after<T>(&self, pos: Pos, write: impl FnOnce() -> T) -> T {
        self.edit(pos, write, |edit, code| edit.after.extend(code))
    }

    /// A cell that holds what `write` computes, once, when the invocation starts.
    pub fn computed_at_entry(&self, ty: u32, write: impl FnOnce() -> u32) -> u32 {
        let cell = self.b.cell(ty);
        let (code, ()) = self.b.capture(|| self.b.store(cell, write()));
        self.prologue.borrow_mut().extend(code);
        cell
    }

    /// The new code of each function, by its id. `epilogue` is a function to call wherever the
    /// invocation may end.
    pub fn apply(&self, epilogue: Option<u32>) -> FxHashMap<u32, Vec<Inst>> {
        let mut edits = self.edits.take();
        let start = edits.entry(self.program.start_of(0, 0)).or_default();
        start.before.splice(..0, self.prologue.take());
        let functions = self.program.functions.iter().enumerate();
        let edited =
            functions.map(|(index, it)| (it.id, self.function(index, &mut edits, epilogue)));
        edited.collect()
    }

    fn function(
        &self,
        function: usize,
        edits: &mut FxHashMap<Pos, Edit>,
        epilogue: Option<u32>,
    ) -> Vec<Inst> {
        let original = &self.program.functions[function];
        let mut out = Output {
            b: self.b,
            code: original.head.clone(),
            label: 0,
            sampled_images: FxHashMap::default(),
        };
        let (mut last_labels, mut phis) = (FxHashMap::default(), Vec::new());
        for (block, it) in original.blocks.iter().enumerate() {
            out.push(Inst::new(Op::Label, 0, it.label, &[]));
            for (inst, old) in it.insts.iter().enumerate() {
                let pos = Pos {
                    function,
                    block,
                    inst,
                };
                let edit = edits.remove(&pos).unwrap_or_default();
                if old.op == Op::Phi {
                    phis.push(out.code.len());
                }
                let instead = edit.instead.unwrap_or_else(|| vec![old.clone()]);
                for new in [edit.before, instead, edit.after].into_iter().flatten() {
                    let ends = new.may_end_invocation() || function == 0 && new.op == Op::Return;
                    if let Some(callee) = epilogue.filter(|_| ends) {
                        out.push(Inst::new(
                            Op::FunctionCall,
                            self.b.void(),
                            self.b.id(),
                            &[callee],
                        ));
                    }
                    out.push(new);
                }
            }
            last_labels.insert(it.label, out.label);
        }
        // A block that was split is left from its last piece.
        for phi in phis {
            for label in out.code[phi].args.iter_mut().skip(1).step_by(2) {
                *label = last_labels.get(label).copied().unwrap_or(*label);
            }
        }
        out.push(Inst::new(Op::FunctionEnd, 0, 0, &[]));
        out.code
    }
}

struct Output<'a> {
    b: &'a Builder<'a>,
    code: Vec<Inst>,
    label: u32,
    /// Each with the block that it is in.
    sampled_images: FxHashMap<u32, (u32, Inst)>,
}

impl Output<'_> {
    fn push(&mut self, mut inst: Inst) {
        // A sampled image must be made in the block that uses it, which a check may have split.
        for at in inst.id_positions.clone() {
            let made = self.sampled_images.get(&inst.arg(at));
            if let Some((_, maker)) = made.filter(|(label, _)| *label != self.label) {
                let copy = self.b.copy(maker);
                inst.set_arg(at, copy.id);
                self.code.push(copy);
            }
        }
        match inst.op {
            Op::Label => self.label = inst.id,
            Op::SampledImage => drop(
                self.sampled_images
                    .insert(inst.id, (self.label, inst.clone())),
            ),
            _ => {}
        }
        self.code.push(inst);
    }
}
