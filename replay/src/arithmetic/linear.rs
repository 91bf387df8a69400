//! Operations on whole vectors and matrices. Operands whose shapes do not fit give `None`.

use rspirv::spirv::{GlslStd450Op, Op};

const MAX_SQUARE: usize = 4;

/// Column by column. A vector is one column, and so is a scalar.
pub(crate) struct Matrix {
    pub values: Vec<f64>,
    /// At least 1.
    pub rows: usize,
}

type Function = fn(&[Matrix]) -> Option<Vec<f64>>;

pub(super) fn core(op: Op) -> Option<Function> {
    Some(match op {
        Op::Dot | Op::VectorTimesMatrix => |x| {
            let (vector, columns) = (&x.first()?.values, x.get(1)?.columns());
            Some(columns.map(|column| dot(vector, column)).collect())
        },
        Op::MatrixTimesVector | Op::MatrixTimesMatrix => |x| {
            let (left, right) = (x.first()?.small()?, x.get(1)?.small()?);
            Some(right.columns().flat_map(|it| left.times(it)).collect())
        },
        Op::OuterProduct => |x| {
            let (column, row) = (&x.first()?.small()?.values, &x.get(1)?.small()?.values);
            Some(row.iter().flat_map(|it| scaled(column, *it)).collect())
        },
        _ => return None,
    })
}

pub(super) fn glsl(op: GlslStd450Op) -> Option<Function> {
    use GlslStd450Op::*;
    Some(match op {
        Length => |x| vectors(x).map(|[v]| vec![length(v)]),
        Distance => |x| vectors(x).map(|[a, b]| vec![length(&plus(a, b, -1.0))]),
        Normalize => |x| vectors(x).map(|[v]| scaled(v, length(v).recip())),
        Cross => |x| {
            let [&[a, b, c], &[d, e, f]] = vectors(x)? else {
                return None;
            };
            Some(vec![b * f - e * c, c * d - f * a, a * e - d * b])
        },
        FaceForward => |x| {
            let [normal, incident, reference] = vectors(x)?;
            let faces = dot(reference, incident) < 0.0;
            Some(scaled(normal, if faces { 1.0 } else { -1.0 }))
        },
        Reflect => |x| vectors(x).map(|[i, n]| plus(i, n, -2.0 * dot(n, i))),
        Refract => |x| {
            let [incident, normal, &[eta]] = vectors(x)? else {
                return None;
            };
            let cosine = dot(normal, incident);
            Some(match 1.0 - eta * eta * (1.0 - cosine * cosine) {
                k if k < 0.0 => vec![0.0; incident.len()],
                k => plus(&scaled(incident, eta), normal, -(eta * cosine + k.sqrt())),
            })
        },
        Determinant => |x| Some(vec![x.first()?.square()?.determinant()]),
        MatrixInverse => |x| {
            let matrix = x.first()?.square()?;
            let (size, determinant) = (matrix.rows, matrix.determinant());
            let entry = |at| matrix.cofactor(at % size, at / size) / determinant;
            Some((0..size * size).map(entry).collect())
        },
        _ => return None,
    })
}

fn vectors<const N: usize>(operands: &[Matrix]) -> Option<[&[f64]; N]> {
    Some(operands.first_chunk()?.each_ref().map(|it| &it.values[..]))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn length(vector: &[f64]) -> f64 {
    dot(vector, vector).sqrt()
}

fn scaled(vector: &[f64], factor: f64) -> Vec<f64> {
    vector.iter().map(|it| it * factor).collect()
}

/// `a` plus `factor` times `b`.
fn plus(a: &[f64], b: &[f64], factor: f64) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b * factor).collect()
}

impl Matrix {
    fn columns(&self) -> impl Iterator<Item = &[f64]> {
        self.values.chunks(self.rows)
    }

    fn small(&self) -> Option<&Self> {
        (self.values.len() <= MAX_SQUARE * MAX_SQUARE).then_some(self)
    }

    fn square(&self) -> Option<&Self> {
        (self.rows <= MAX_SQUARE && self.values.len() == self.rows * self.rows).then_some(self)
    }

    fn times(&self, vector: &[f64]) -> Vec<f64> {
        let add = |sum: Vec<f64>, (column, factor): (&[f64], &f64)| plus(&sum, column, *factor);
        self.columns().zip(vector).fold(vec![0.0; self.rows], add)
    }

    fn determinant(&self) -> f64 {
        let term = |row| self.values[row] * self.cofactor(0, row);
        match self.rows {
            0 => 1.0,
            rows => (0..rows).map(term).sum(),
        }
    }

    fn cofactor(&self, column: usize, row: usize) -> f64 {
        let is_kept = |at: &usize| at / self.rows != column && at % self.rows != row;
        let kept = (0..self.values.len()).filter(is_kept);
        let minor = Self {
            values: kept.map(|at| self.values[at]).collect(),
            rows: self.rows - 1,
        };
        minor.determinant() * [1.0, -1.0][(column + row) % 2]
    }
}
