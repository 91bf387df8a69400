//! A random compute shader that is valid, and whose results do not depend on the driver's choices.

use fastrand::Rng;

use super::memory::{INVOCATIONS, Memory, Place};
use super::types::{Features, Type, Types};

/// With loops of at most five iterations, that stays far below older lavapipe's budget.
const MAX_LOOP_DEPTH: u32 = 4;

/// Where a statement stands.
#[derive(Clone, Default)]
struct Scope {
    /// All invocations are here together, and must stay so, since a barrier may follow.
    is_together: bool,
    may_return: bool,
    may_break: bool,
    may_continue: bool,
    /// How many more loops may lie inside each other here.
    loops_left: u32,
    depth: u32,
    variables: Vec<Place>,
}

struct Function {
    parameter: Type,
    is_together: bool,
    loop_depth: u32,
}

struct Writer<'a> {
    random: &'a mut Rng,
    features: Features,
    types: Types,
    memory: Memory,
    functions: Vec<Function>,
    names: u32,
    /// After these, no statement has others inside it.
    statements_left: u32,
}

pub fn source(random: &mut Rng, features: Features) -> String {
    let mut types = Types::random(random, features);
    let memory = Memory::random(random, &mut types, features);
    let mut writer = Writer {
        random,
        features,
        types,
        memory,
        functions: Vec::new(),
        names: 0,
        statements_left: if features.compiles_quickly { 60 } else { 5 },
    };
    let functions: String = (0..writer.random.u32(..3))
        .map(|_| writer.function())
        .collect();
    let scope = Scope {
        is_together: writer.random.bool(),
        loops_left: MAX_LOOP_DEPTH,
        ..Scope::default()
    };
    let own = writer.memory.own_type.clone();
    format!(
        "{}layout(local_size_x = {INVOCATIONS}) in;\n{}{}\
         uint who, hash;\n\
         void add(uint word) {{ hash = (hash ^ word) * 16777619u; hash ^= hash >> 15; }}\n\
         uint halves(uvec2 it) {{ return it.x * 31u + it.y; }}\n\
         {functions}\
         void main() {{\n\
         who = gl_LocalInvocationIndex; hash = who; add(five);\n\
         mine = {}; tile[who] = mine;\n\
         {}{}\n{}\n\
         results[who] = hash; // @end\n}}\n",
        writer.extensions(),
        writer.types.declarations(),
        writer.memory.declarations.clone(),
        own.value(writer.random),
        writer.statements(&scope, 6),
        own.hashed("mine"),
        own.hashed("tile[who]"),
    )
}

impl Writer<'_> {
    fn extensions(&mut self) -> String {
        let mut names = vec![
            "buffer_reference",
            "buffer_reference_uvec2",
            "scalar_block_layout",
        ];
        names.extend(["nonuniform_qualifier", "control_flow_attributes"]);
        if self.types.has_width(64) {
            names.push("shader_explicit_arithmetic_types_int64");
        }
        if self.types.has_width(16) {
            names.extend(["shader_8bit_storage", "shader_16bit_storage"]);
            names.extend(
                (!self.types.is_storage_only).then_some("shader_explicit_arithmetic_types"),
            );
        }
        let lines: String = names
            .iter()
            .map(|it| format!("#extension GL_EXT_{it} : require\n"))
            .collect();
        let model = match self.random.u32(..4) {
            0 => {
                "#extension GL_KHR_memory_scope_semantics : require\n#pragma use_vulkan_memory_model\n"
            }
            _ => "",
        };
        format!("#version 460\n{lines}{model}")
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("x{}", self.names)
    }

    fn function(&mut self) -> String {
        let function = Function {
            parameter: self.memory.own_type.clone(),
            is_together: self.random.u32(..3) == 0,
            loop_depth: self.random.u32(1..=2),
        };
        let scope = Scope {
            is_together: function.is_together,
            may_return: true,
            loops_left: function.loop_depth,
            depth: 1,
            variables: vec![Place::variable("given", function.parameter.clone())],
            ..Scope::default()
        };
        let (number, ty) = (self.functions.len(), function.parameter.name());
        let body = self.statements(&scope, 3);
        self.functions.push(function);
        format!("uint f{number}(inout {ty} given) {{\n{body}return hash >> 3;\n}}\n")
    }

    fn statements(&mut self, scope: &Scope, most: u32) -> String {
        let mut scope = scope.clone();
        let count = self.random.u32(most.div_ceil(2)..=most);
        (0..count)
            .map(|_| self.statement(&mut scope) + "\n")
            .collect()
    }

    fn statement(&mut self, scope: &mut Scope) -> String {
        self.statements_left = self.statements_left.saturating_sub(1);
        loop {
            let may_nest = scope.depth < 4 && self.statements_left > 0;
            let made = match self.random.u32(..20) {
                0..=3 => self.load(scope),
                4 | 5 => self.store(scope),
                6..=8 => self.copy(scope),
                9 => self.atomic(scope),
                10..=13 if may_nest && scope.loops_left > 0 => Some(self.repeat(scope)),
                14 if may_nest => Some(self.choose(scope)),
                15 | 16 => self.jump(scope),
                17 | 18 => self.call(scope),
                19 if scope.is_together => Some(self.exchange()),
                _ => None,
            };
            if let Some(text) = made {
                return text;
            }
        }
    }

    /// One that can be loaded and stored whole.
    fn place(&mut self, scope: &Scope, is_wanted: impl Fn(&Place) -> bool) -> Option<Place> {
        let all = Vec::from_iter(self.memory.places.iter().chain(&scope.variables));
        let pick = |_| {
            self.random
                .choice(&all)
                .unwrap()
                .part(self.random, &self.types)
        };
        let can_move = |it: &Place| self.types.is_computable(&it.ty) || !it.ty.is_aggregate();
        (0..50).map(pick).find(|it| can_move(it) && is_wanted(it))
    }

    fn load(&mut self, scope: &mut Scope) -> Option<String> {
        let (place, name) = (self.place(scope, |_| true)?, self.name());
        let (mut ty, mut value) = (place.ty.clone(), place.text(self.random));
        if !self.types.is_computable(&ty) {
            ty = ty.widened();
            value = format!("{}({value})", ty.name());
        }
        let text = format!("{} {name} = {value}; {}", ty.name(), ty.hashed(&name));
        scope.variables.push(Place::variable(&name, ty));
        Some(text)
    }

    fn store(&mut self, scope: &Scope) -> Option<String> {
        let place = self.place(scope, |it| it.is_writable)?;
        Some(format!(
            "{} = {};",
            place.text(self.random),
            place.ty.value(self.random)
        ))
    }

    fn copy(&mut self, scope: &Scope) -> Option<String> {
        let to = self.place(scope, |it| it.is_writable)?;
        let from = self.place(scope, |it| it.ty == to.ty)?;
        Some(format!(
            "{} = {};",
            to.text(self.random),
            from.text(self.random)
        ))
    }

    fn atomic(&mut self, scope: &Scope) -> Option<String> {
        if self.random.bool() {
            let counter = self.random.choice(&self.memory.counters)?;
            return Some(format!("atomicAdd({}, hash);", counter.text(self.random)));
        }
        let place = self.place(scope, |it| it.takes_atomics && it.ty.takes_atomics())?;
        let operation = self.random.choice(["Add", "Xor", "Min", "Exchange"])?;
        let (target, value) = (place.text(self.random), place.ty.value(self.random));
        Some(format!("add(uint(atomic{operation}({target}, {value})));"))
    }

    /// Reads a neighbour's element of the shared array.
    fn exchange(&mut self) -> String {
        let (ty, name) = (self.memory.own_type.clone(), self.name());
        let neighbour = format!("tile[(who + five) % {INVOCATIONS}u]");
        format!(
            "barrier(); {} {name} = {neighbour}; barrier(); {}",
            ty.name(),
            ty.hashed(&name)
        )
    }

    fn call(&mut self, scope: &Scope) -> Option<String> {
        let (number, function) = self.random.choice(self.functions.iter().enumerate())?;
        let fits =
            function.loop_depth <= scope.loops_left && (scope.is_together || !function.is_together);
        let ty = fits.then(|| function.parameter.clone())?;
        // A variable of its own, since when an argument is copied back is the compiler's choice.
        let (from, name) = (self.place(scope, |it| it.ty == ty)?, self.name());
        let from = from.text(self.random);
        Some(format!(
            "{} {name} = {from}; add(f{number}({name})); mine = {name};",
            ty.name()
        ))
    }

    fn jump(&mut self, scope: &Scope) -> Option<String> {
        let jumps = [
            (scope.may_return, "return hash;"),
            (scope.may_break, "break;"),
            (scope.may_continue, "continue;"),
        ];
        let (_, jump) = self.random.choice(jumps).filter(|it| it.0)?;
        let number = self.number(scope);
        Some(format!("if ({number} % 4u == 0u) {{ add(1u); {jump} }}"))
    }

    /// One that is the same in all invocations if they must stay together.
    fn number(&mut self, scope: &Scope) -> String {
        match scope.is_together {
            true => format!("(five + {}u)", self.random.u32(..9)),
            false => format!("(hash >> {})", self.random.u32(..20)),
        }
    }

    /// The scope of a statement inside another. Invocations that part in it meet again at its end.
    fn inner(&mut self, scope: &Scope) -> Scope {
        let (depth, variables) = (scope.depth + 1, scope.variables.clone());
        match scope.is_together && self.random.u32(..3) == 0 {
            true => Scope {
                depth,
                variables,
                loops_left: scope.loops_left,
                ..Scope::default()
            },
            false => Scope {
                depth,
                variables,
                ..*scope
            },
        }
    }

    fn choose(&mut self, scope: &Scope) -> String {
        let mut inner = self.inner(scope);
        let (number, is_switch) = (self.number(&inner), self.random.bool());
        inner.may_break |= is_switch;
        let [first, second] = [2, 1].map(|most| self.statements(&inner, most));
        if !is_switch {
            return format!("if ({number} % 2u == 0u) {{\n{first}}} else {{\n{second}}}");
        }
        let mut ends = vec!["break;", ""];
        ends.extend(inner.may_return.then_some("return 7u;"));
        ends.extend(inner.may_continue.then_some("continue;"));
        let [a, b] = [(); 2].map(|()| *self.random.choice(&ends).unwrap());
        format!(
            "switch ({number} % 4u) {{\ncase 0u: case 3u: {{\n{first}}} {a}\ncase 1u: {{\n{second}}} {b}\ndefault: add(2u);\n}}"
        )
    }

    fn repeat(&mut self, scope: &Scope) -> String {
        let mut inner = self.inner(scope);
        (inner.may_break, inner.may_continue) = (true, true);
        inner.loops_left -= 1;
        let count = match self.random.u32(..3) {
            0 => format!("{}u", self.random.u32(1..=5)),
            _ => format!("{} % 4u + 2u", self.number(&inner)),
        };
        let (i, end) = (self.name(), self.name());
        let body = format!("add({i});\n{}", self.statements(&inner, 2));
        let hint = self
            .random
            .choice(["", "", "[[unroll]] ", "[[dont_unroll]] "])
            .unwrap();
        let text = match self.random.u32(..4) {
            0 if inner.is_together || self.features.ends_loops_unevenly => {
                format!("do {{\n{body}}} while (++{i} < {end});")
            }
            1 => format!("while (true) {{\nif ({i}++ == {end}) break;\n{body}}}"),
            _ => format!("for (; {i} < {end}; {i}++) {{\n{body}}}"),
        };
        format!("uint {i} = 0u, {end} = {count};\n{hint}{text}")
    }
}
