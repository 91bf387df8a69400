//! Which invocation this is, in each stage's own terms.

use crashtrace_dump::ShaderStage;
use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass};

use super::Rewriter;
use crate::code::Scalar;
use crate::emit::Shared;

/// The built-ins, each with how many of its components count.
fn built_ins(stage: ShaderStage) -> &'static [(BuiltIn, u32)] {
    use ShaderStage::*;
    match stage {
        Compute | Task | Mesh => &[(BuiltIn::GlobalInvocationId, 3)],
        Vertex => &[(BuiltIn::VertexIndex, 1), (BuiltIn::InstanceIndex, 1)],
        TessellationControl | Geometry => &[(BuiltIn::PrimitiveId, 1), (BuiltIn::InvocationId, 1)],
        TessellationEvaluation => &[(BuiltIn::PrimitiveId, 1)],
        Fragment => &[(BuiltIn::FragCoord, 2)],
        RayGeneration | Intersection | AnyHit | ClosestHit | Miss | Callable => {
            &[(BuiltIn::LaunchIdKHR, 3)]
        }
        Other => &[],
    }
}

pub(crate) fn invocation_words(stage: ShaderStage) -> usize {
    built_ins(stage).iter().map(|it| it.1 as usize).sum()
}

impl Rewriter<'_> {
    pub(super) fn invocation(&self) -> [u32; 3] {
        let b = self.b;
        let mut words = Vec::new();
        for &(built_in, count) in built_ins(self.options.stage) {
            let (variable, component, components) = self.input(built_in, count);
            let whole = b.load(b.vector(component, components), variable);
            for at in 0..count {
                let part = match components {
                    1 => whole,
                    _ => b.op(Op::CompositeExtract, component, &[whole, at]),
                };
                words.push(match built_in {
                    BuiltIn::FragCoord => b.op(Op::ConvertFToU, b.uint, &[part]),
                    _ => b.cast(part, component, b.uint),
                });
            }
        }
        std::array::from_fn(|at| words.get(at).copied().unwrap_or_else(|| b.constant(0)))
    }

    /// The variable, with its component type and count. An entry point may have only one for each
    /// built-in, so the application's is used where it has one.
    fn input(&self, built_in: BuiltIn, count: u32) -> (u32, u32, u32) {
        let (b, types) = (self.b, self.types);
        let positions = types.module.id_positions(self.entry).unwrap_or_default();
        let declared = positions.into_iter().find_map(|at| {
            let id = self.entry.arg(at);
            let is_it = types.module.decoration(id, None, Decoration::BuiltIn)
                == Some(built_in as u32)
                && self.program.class_of(id) == Some(StorageClass::Input);
            let ty = types.pointee(self.program.type_of(id)).filter(|_| is_it)?;
            let (component, components) = types.components(ty);
            let is_number = types.scalar(component).is_some_and(|it| it != Scalar::Bool);
            is_number.then_some((id, component, components))
        });
        declared.unwrap_or_else(|| {
            let (component, components) = match built_in {
                BuiltIn::FragCoord => (b.float(), 4),
                _ => (b.uint, count),
            };
            let variable = b.once(Shared::BuiltIn(built_in as u32), || {
                let id = b.variable(StorageClass::Input, b.vector(component, components), None);
                b.decorate(id, None, Decoration::BuiltIn, &[built_in as u32]);
                id
            });
            (variable, component, components)
        })
    }
}
