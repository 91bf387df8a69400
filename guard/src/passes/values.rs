//! Chooses the scalars that a finding captures: those that its address or condition came from.
//!
//! It looks at no debug information, which a stripped module lacks and its twin has.

use std::collections::VecDeque;

use crashtrace_dump::{CapturedValue, ScalarKind};
use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashSet;

use crate::code::{Inst, Pos, Program, Scalar};
use crate::root::{RECORD_WORDS, field};

const MAX_VALUES: usize = 10;
const MAX_VISITS: usize = 128;
const MAX_STORES: usize = 32;

/// Each with its id, the nearest to the inputs first.
pub(crate) fn choose(
    program: &Program<'_>,
    at: Pos,
    inputs: &[u32],
    with_floats: bool,
) -> Vec<(u32, CapturedValue)> {
    let mut pending = VecDeque::from_iter(inputs.iter().copied());
    let (mut seen, mut places) = (FxHashSet::default(), FxHashSet::default());
    let (mut variables, mut temporaries) = (Vec::new(), Vec::new());
    while let Some(id) = pending.pop_front().filter(|_| seen.len() < MAX_VISITS) {
        let (pos, inst) = match (program.definition(id), program.parameter(id)) {
            (Some((pos, inst)), _) => (Some(pos), inst),
            (_, Some((_, inst))) => (None, inst),
            _ => continue,
        };
        if !seen.insert(id) {
            continue;
        }
        pending.extend(inst.ids());
        if let (Op::Load, Some(load)) = (inst.op, pos) {
            pending.extend(stored_values(program, load));
        }
        let is_available = pos.is_none_or(|pos| program.precedes(pos, at));
        let Some(value) = describe(program, inst)
            .filter(|it| is_available && (with_floats || it.scalar != ScalarKind::Float))
        else {
            continue;
        };
        match inst.op {
            // An earlier load of the same variable would give it a second, older value.
            Op::Load => {
                let chain = program.chain(inst.arg(0));
                variables.extend(
                    places
                        .insert((chain.root, chain.indices))
                        .then_some((id, value)),
                );
            }
            Op::FunctionParameter | Op::Phi | Op::CompositeExtract => variables.push((id, value)),
            _ if inputs.contains(&id) => variables.push((id, value)),
            _ => temporaries.push((id, value)),
        }
    }
    // Until it is optimised, glslang's code has every named value in a variable.
    let is_local = |it: &(u32, Vec<u32>)| program.class_of(it.0) == Some(StorageClass::Function);
    if program.module.is_from_glslang() && places.iter().any(is_local) {
        temporaries.clear();
    }
    let mut words = 0;
    let fits = |(_, value): &(u32, CapturedValue)| {
        words += value.width as usize / 32;
        words <= RECORD_WORDS - field::VALUES
    };
    let all = variables.into_iter().chain(temporaries);
    all.take(MAX_VALUES).take_while(fits).collect()
}

/// What a load of one of the invocation's own variables may give.
fn stored_values(program: &Program<'_>, load: Pos) -> Vec<u32> {
    let chain = program.chain(program.at(load).arg(0));
    if !matches!(
        program.class_of(chain.root),
        Some(StorageClass::Function | StorageClass::Private)
    ) {
        return Vec::new();
    }
    let overlaps = |store: &Pos| {
        let target = program.chain(program.at(*store).arg(0));
        let (stored, loaded) = (
            program.constant_indices(&target),
            program.constant_indices(&chain),
        );
        let differ = |(a, b): (&Option<i64>, &Option<i64>)| a.is_some() && b.is_some() && a != b;
        store.function == load.function && !stored.iter().zip(&loaded).any(differ)
    };
    let stores = program
        .stores_to(chain.root)
        .iter()
        .take(MAX_STORES)
        .copied();
    let (certain, possible): (Vec<_>, Vec<_>) = stores
        .filter(overlaps)
        .partition(|store| program.precedes(*store, load));
    let relevant = certain.last().into_iter().chain(&possible);
    relevant.map(|store| program.at(*store).arg(1)).collect()
}

fn describe(program: &Program<'_>, inst: &Inst) -> Option<CapturedValue> {
    let (scalar, width) = match program.types.scalar(inst.ty)? {
        Scalar::Bool => (ScalarKind::Bool, 32),
        Scalar::Int {
            width,
            signed: true,
        } => (ScalarKind::Signed, width),
        Scalar::Int {
            width,
            signed: false,
        } => (ScalarKind::Unsigned, width),
        Scalar::Float { width } => (ScalarKind::Float, width),
    };
    Some(CapturedValue {
        site: inst.site?,
        scalar,
        width: if width == 64 { 64 } else { 32 },
        ..CapturedValue::default()
    })
}
