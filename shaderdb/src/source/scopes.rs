//! Functions, lexical blocks and inlined calls of `NonSemantic.Shader.DebugInfo`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::lines::Position;
use super::text::Files;
use crate::Module;
use crate::spirv::debug_op;

#[derive(Default)]
pub(super) struct Scopes {
    scopes: FxHashMap<u32, Scope>,
    /// The call's position, by the id of its `DebugInlinedAt`.
    inlined_calls: FxHashMap<u32, Position>,
    /// The `DebugFunction` of a function, by its index.
    definitions: FxHashMap<u32, u32>,
}

#[derive(Clone)]
struct Scope {
    function_name: Option<Arc<str>>,
    file: Option<u32>,
    line: u32,
}

impl Scopes {
    /// A scope is defined after its parent, so one pass resolves them all.
    pub fn of(module: &Module, files: &mut Files) -> Self {
        let mut all = Self::default();
        let mut names: FxHashMap<u32, Option<Arc<str>>> = FxHashMap::default();
        for instruction in module.instructions() {
            let (Some((kind, operands)), Some(id)) =
                (module.debug_info(instruction), instruction.result)
            else {
                continue;
            };
            let operand = |index: usize| operands.get(index).copied().unwrap_or(0);
            let number = |index| {
                module
                    .constant(operand(index))
                    .and_then(|it| it.try_into().ok())
                    .unwrap_or(0)
            };
            match kind {
                debug_op::FUNCTION => {
                    let read_name = || {
                        module
                            .short_string(operand(0))
                            .filter(|it| !it.is_empty())
                            .map(|it| Arc::from(super::plain_name(&it)))
                    };
                    let function_name = names.entry(operand(0)).or_insert_with(read_name).clone();
                    let file = files.of_debug_source(module, operand(2));
                    all.scopes.insert(
                        id,
                        Scope {
                            function_name,
                            file,
                            line: number(3),
                        },
                    );
                }
                debug_op::LEXICAL_BLOCK | debug_op::LEXICAL_BLOCK_DISCRIMINATOR => {
                    let parent = operand(if kind == debug_op::LEXICAL_BLOCK {
                        3
                    } else {
                        2
                    });
                    let function_name = all
                        .scopes
                        .get(&parent)
                        .and_then(|it| it.function_name.clone());
                    let file = files.of_debug_source(module, operand(0));
                    all.scopes.insert(
                        id,
                        Scope {
                            function_name,
                            file,
                            line: 0,
                        },
                    );
                }
                debug_op::INLINED_AT => {
                    let (scope, inlined_at) = (operand(1), operand(2));
                    let file = all.scopes.get(&scope).and_then(|scope| scope.file);
                    let (file, line) = file.map_or((0, 0), |file| (file, number(0)));
                    all.inlined_calls.insert(
                        id,
                        Position {
                            file,
                            line,
                            column: 0,
                            scope,
                            inlined_at,
                        },
                    );
                }
                debug_op::FUNCTION_DEFINITION => {
                    all.definitions.extend(
                        module
                            .function_index(operand(1))
                            .map(|it| (it as u32, operand(0))),
                    );
                }
                _ => {}
            }
        }
        all
    }

    pub fn function_name(&self, scope: u32) -> Option<String> {
        self.scopes
            .get(&scope)?
            .function_name
            .as_deref()
            .map(str::to_owned)
    }

    pub fn inlined_call(&self, inlined_at: u32) -> Option<Position> {
        self.inlined_calls.get(&inlined_at).copied()
    }

    pub fn declaration(&self, function: u32) -> Option<Position> {
        let scope = self
            .scopes
            .get(self.definitions.get(&function)?)
            .filter(|scope| scope.line > 0)?;
        Some(Position {
            file: scope.file?,
            line: scope.line,
            ..Position::default()
        })
    }
}
