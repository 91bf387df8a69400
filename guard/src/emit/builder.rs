//! New ids, types, constants, variables, functions and control flow.
//!
//! Every method takes `&self`, so that calls nest like the expressions that they write.

use std::cell::{Cell, RefCell};

use crashtrace_shaderdb::reader::Reader;
use rspirv::spirv::{Capability, Decoration, LoopControl, Op, StorageClass};
use rustc_hash::FxHashMap;

use crate::code::{Inst, Types};

/// Things that are made on first use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shared {
    /// By components in an element, and whether it is written.
    MemoryView(u32, bool),
    Context,
    BuiltIn(u32),
    /// By the number of value quads.
    Report(usize),
    /// By the number of value words.
    Note(usize),
    LoopClock,
    BarrierClock,
    /// By words in an element, and whether its reads are fresh.
    TableView(u32, bool),
    Classify,
    FoundBuffer,
    CrossedRange,
    CallPath,
    /// By set.
    SlotTable(u32),
    /// By the binding's index.
    CountOffset(u32),
    SlotCount(u32),
    /// By the binding's index and the element.
    SlotWord(u32, u32),
    /// By parameter.
    DescriptorStatus(u32),
    BrokenRayQuery,
    IsChosen,
    /// By the number of words.
    Append(usize),
}

/// Opcode, result type and operands.
type Declaration = (Op, u32, Vec<u32>);

#[derive(Default)]
pub(super) struct Additions {
    pub decorations: Vec<u32>,
    pub globals: Vec<u32>,
    pub variables: Vec<(u32, StorageClass)>,
    pub functions: Vec<Inst>,
    pub capabilities: Vec<Capability>,
}

pub(crate) struct Builder<'m> {
    module: Reader<'m>,
    pub(super) bound: Cell<u32>,
    pub(super) additions: RefCell<Additions>,
    interned: RefCell<FxHashMap<Declaration, u32>>,
    shared: RefCell<FxHashMap<Shared, u32>>,
    code: RefCell<Vec<Inst>>,
    /// The block being written, once this code has begun one.
    label: Cell<u32>,
    pub has_int64: bool,
    pub bool: u32,
    pub uint: u32,
    pub uvec2: u32,
    pub uvec4: u32,
}

impl<'m> Builder<'m> {
    pub fn new(types: &Types<'m>, may_use_int64: bool) -> Self {
        use Op::{TypeBool, TypeFloat, TypeFunction, TypeInt, TypeVector, TypeVoid};
        let module = types.module;
        // Declaring one of these twice is invalid.
        let unique = module.instructions().filter_map(|it| match it.op? {
            op @ (TypeVoid | TypeBool | TypeInt | TypeFloat | TypeVector | TypeFunction) => {
                Some(((op, 0, it.args.to_vec()), it.result?))
            }
            _ => None,
        });
        let mut builder = Self {
            module,
            bound: Cell::new(module.header()[3]),
            additions: RefCell::default(),
            interned: RefCell::new(unique.collect()),
            shared: RefCell::default(),
            code: RefCell::default(),
            label: Cell::new(0),
            has_int64: may_use_int64 || types.has(Capability::Int64),
            bool: 0,
            uint: 0,
            uvec2: 0,
            uvec4: 0,
        };
        builder.bool = builder.ty(TypeBool, &[]);
        builder.uint = builder.ty(TypeInt, &[32, 0]);
        builder.uvec2 = builder.vector(builder.uint, 2);
        builder.uvec4 = builder.vector(builder.uint, 4);
        builder
    }

    pub fn id(&self) -> u32 {
        self.bound.replace(self.bound.get().saturating_add(1))
    }

    pub fn once(&self, key: Shared, make: impl FnOnce() -> u32) -> u32 {
        self.made(&key).unwrap_or_else(|| {
            let id = make();
            self.shared.borrow_mut().insert(key, id);
            id
        })
    }

    pub fn made(&self, key: &Shared) -> Option<u32> {
        self.shared.borrow().get(key).copied()
    }

    pub fn require(&self, capability: Capability) {
        self.additions.borrow_mut().capabilities.push(capability);
    }

    /// A declaration of its own, as a type needs that is to be decorated.
    pub fn declare(&self, op: Op, ty: u32, args: &[u32]) -> u32 {
        let id = self.id();
        Inst::new(op, ty, id, args).write(&mut self.additions.borrow_mut().globals);
        id
    }

    pub fn intern(&self, op: Op, ty: u32, args: &[u32]) -> u32 {
        let mut interned = self.interned.borrow_mut();
        let entry = interned.entry((op, ty, args.to_vec()));
        *entry.or_insert_with(|| self.declare(op, ty, args))
    }

    pub fn ty(&self, op: Op, args: &[u32]) -> u32 {
        self.intern(op, 0, args)
    }

    pub fn void(&self) -> u32 {
        self.ty(Op::TypeVoid, &[])
    }

    pub fn float(&self) -> u32 {
        self.ty(Op::TypeFloat, &[32])
    }

    pub fn vector(&self, component: u32, count: u32) -> u32 {
        match count {
            1 => component,
            _ => self.ty(Op::TypeVector, &[component, count]),
        }
    }

    pub fn pointer(&self, class: StorageClass, pointee: u32) -> u32 {
        self.ty(Op::TypePointer, &[class as u32, pointee])
    }

    pub fn constant(&self, value: u32) -> u32 {
        self.intern(Op::Constant, self.uint, &[value])
    }

    pub fn truth(&self, value: bool) -> u32 {
        let op = if value {
            Op::ConstantTrue
        } else {
            Op::ConstantFalse
        };
        self.intern(op, self.bool, &[])
    }

    pub fn null(&self, ty: u32) -> u32 {
        self.intern(Op::ConstantNull, ty, &[])
    }

    /// Stands in for a value that was never computed: zero, where the type has one.
    pub fn placeholder(&self, types: &Types<'_>, ty: u32) -> u32 {
        match types.has_null(ty) {
            true => self.null(ty),
            false => self.intern(Op::Undef, ty, &[]),
        }
    }

    pub fn decorate(&self, id: u32, member: Option<u32>, kind: Decoration, values: &[u32]) {
        let op = member.map_or(Op::Decorate, |_| Op::MemberDecorate);
        let args = [&[id], member.as_slice(), &[kind as u32], values].concat();
        Inst::new(op, 0, 0, &args).write(&mut self.additions.borrow_mut().decorations);
    }

    pub fn variable(&self, class: StorageClass, ty: u32, initial: Option<u32>) -> u32 {
        let args = [&[class as u32], initial.as_slice()].concat();
        let id = self.declare(Op::Variable, self.pointer(class, ty), &args);
        self.additions.borrow_mut().variables.push((id, class));
        id
    }

    /// A variable of the invocation's own that starts as zero. Drivers keep these in registers.
    pub fn cell(&self, ty: u32) -> u32 {
        self.variable(StorageClass::Private, ty, Some(self.null(ty)))
    }

    /// The code that `write` writes, apart from whatever was being written.
    pub fn capture<T>(&self, write: impl FnOnce() -> T) -> (Vec<Inst>, T) {
        let (outer, label) = (self.code.take(), self.label.replace(0));
        let result = write();
        self.label.set(label);
        (self.code.replace(outer), result)
    }

    pub fn push(&self, inst: Inst) {
        self.code.borrow_mut().push(inst);
    }

    /// An instruction with a result.
    pub fn op(&self, op: Op, ty: u32, args: &[u32]) -> u32 {
        let id = self.id();
        self.push(Inst::new(op, ty, id, args));
        id
    }

    /// An instruction without one.
    pub fn effect(&self, op: Op, args: &[u32]) {
        self.push(Inst::new(op, 0, 0, args));
    }

    /// One of the application's instructions under a new id, with its decorations.
    pub fn copy(&self, inst: &Inst) -> Inst {
        let id = if inst.id == 0 { 0 } else { self.id() };
        for decoration in self.module.decorations(inst.id) {
            let words = &mut self.additions.borrow_mut().decorations;
            words.extend([decoration.words[0], id]);
            words.extend(decoration.args_from(1));
        }
        Inst { id, ..inst.clone() }
    }

    /// Gives `new`, which stands in for `original` and is as little uniform.
    pub fn keep_non_uniform(&self, original: u32, new: u32) -> u32 {
        let kind = Decoration::NonUniform;
        if self.module.decoration(original, None, kind).is_some() {
            self.decorate(new, None, kind, &[]);
        }
        new
    }

    pub fn load(&self, ty: u32, pointer: u32) -> u32 {
        self.op(Op::Load, ty, &[pointer])
    }

    pub fn store(&self, pointer: u32, value: u32) {
        self.effect(Op::Store, &[pointer, value]);
    }

    pub fn call(&self, ty: u32, function: u32, arguments: &[u32]) -> u32 {
        self.op(Op::FunctionCall, ty, &[&[function], arguments].concat())
    }

    /// `body` gets the parameters, and gives the value to return, if any.
    pub fn function(
        &self,
        result: u32,
        parameters: &[u32],
        body: impl FnOnce(&[u32]) -> Option<u32>,
    ) -> u32 {
        let ty = self.ty(Op::TypeFunction, &[&[result], parameters].concat());
        let (code, id) = self.capture(|| {
            let id = self.op(Op::Function, result, &[0, ty]);
            let declare = |ty: &u32| self.op(Op::FunctionParameter, *ty, &[]);
            let parameters: Vec<u32> = parameters.iter().map(declare).collect();
            self.begin(self.id());
            match body(&parameters) {
                Some(value) => self.effect(Op::ReturnValue, &[value]),
                None => self.effect(Op::Return, &[]),
            }
            self.effect(Op::FunctionEnd, &[]);
            id
        });
        self.additions.borrow_mut().functions.extend(code);
        id
    }

    pub fn begin(&self, label: u32) {
        self.push(Inst::new(Op::Label, 0, label, &[]));
        self.label.set(label);
    }

    /// Ends the block with a branch, and gives that block's label.
    pub fn go_to(&self, label: u32) -> u32 {
        self.effect(Op::Branch, &[label]);
        self.label.get()
    }

    /// Begins the block that runs if the condition holds, and gives the label of what follows it.
    pub fn begin_if(&self, condition: u32) -> u32 {
        let (then, merge) = (self.id(), self.id());
        self.effect(Op::SelectionMerge, &[merge, 0]);
        self.effect(Op::BranchConditional, &[condition, then, merge]);
        self.begin(then);
        merge
    }

    pub fn when<T>(&self, condition: u32, then: impl FnOnce() -> T) -> T {
        let merge = self.begin_if(condition);
        let written = then();
        self.go_to(merge);
        self.begin(merge);
        written
    }

    /// A loop from 0 to below `end`, which is above 0. It may run only once in an invocation.
    pub fn count_up(&self, end: u32, step: u32, body: impl FnOnce(u32)) {
        let counter = self.cell(self.uint);
        let [header, first, latch, merge] = [(); 4].map(|()| self.id());
        self.go_to(header);
        self.begin(header);
        self.effect(
            Op::LoopMerge,
            &[merge, latch, LoopControl::DONT_UNROLL.bits()],
        );
        self.go_to(first);
        self.begin(first);
        let at = self.load(self.uint, counter);
        body(at);
        self.go_to(latch);
        self.begin(latch);
        let next = self.plus(at, step);
        self.store(counter, next);
        let repeats = self.less(next, self.constant(end));
        self.effect(Op::BranchConditional, &[repeats, header, merge]);
        self.begin(merge);
    }

    /// The value of whichever side runs, or 0 with a type of 0.
    pub fn choose(
        &self,
        condition: u32,
        ty: u32,
        then: impl FnOnce() -> u32,
        otherwise: impl FnOnce() -> u32,
    ) -> u32 {
        let (first, second, merge) = (self.id(), self.id(), self.id());
        self.effect(Op::SelectionMerge, &[merge, 0]);
        self.effect(Op::BranchConditional, &[condition, first, second]);
        self.begin(first);
        let first = [then(), self.go_to(merge)];
        self.begin(second);
        let second = [otherwise(), self.go_to(merge)];
        self.begin(merge);
        match ty {
            0 => 0,
            _ => self.op(Op::Phi, ty, [first, second].as_flattened()),
        }
    }
}
