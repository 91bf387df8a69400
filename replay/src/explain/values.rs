//! Values as JSON: a vector, a matrix or an array is a list, and a structure an object.

use serde_json::Value as Json;

use super::Names;
use crate::code::{Scalar, Shape, Type};
use crate::machine::{Cell, Trust};

/// `"undefined"` where SPIR-V gives it no value, and `null` where the log does not tell it.
pub(super) fn of_cell(cell: &Cell) -> Json {
    // JSON has no number for an infinity or a NaN.
    let float = |text: String| text.parse().map_or(Json::String(text), Json::Number);
    match (cell.trust, cell.scalar) {
        (Trust::Unknown, _) | (_, Scalar::Opaque) => Json::Null,
        (Trust::Undefined, _) => "undefined".into(),
        (_, Scalar::Bool) => (cell.bits != 0).into(),
        (_, Scalar::Int { signed: true, .. }) => cell.signed().into(),
        (_, Scalar::Int { .. }) => cell.bits.into(),
        (_, Scalar::Float { width: 64 }) => float(format!("{:?}", cell.number())),
        (_, Scalar::Float { .. }) => float(format!("{:?}", cell.number() as f32)),
        (_, Scalar::Address) => format!("{:#x}", cell.bits).into(),
    }
}

pub(super) fn of_value(names: &Names, ty: &Type, cells: &[Cell]) -> Json {
    match &ty.shape {
        _ if ty.size != Some(cells.len()) => Json::Null,
        // The type knows the sign, which a move does not change.
        Shape::Scalar(scalar) => of_cell(&Cell {
            scalar: *scalar,
            ..cells[0]
        }),
        Shape::List(_, element, _) => {
            let elements = cells.chunks(element.size.unwrap_or(1));
            elements.map(|it| of_value(names, element, it)).collect()
        }
        Shape::Struct(members) => {
            let member = |(number, (member, start)): (u32, &(std::rc::Rc<Type>, usize))| {
                let cells = &cells[*start..][..member.size.unwrap_or(1)];
                (names.member(ty, number), of_value(names, member, cells))
            };
            Json::Object((0..).zip(members).map(member).collect())
        }
    }
}
