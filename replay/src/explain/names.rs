//! What the source calls variables, values and their parts.

use crashtrace_shaderdb::reader::{Reader, debug_op};
use crashtrace_shaderdb::{Module, SourceView};
use rspirv::spirv::{BuiltIn, Decoration, Op};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::{List, Shape, Type};
use crate::machine::{Base, Replay};

const MAX_NAME_CHARS: usize = 120;
/// Of pointers that were loaded through pointers.
const MAX_DEPTH: u32 = 4;

pub struct Names<'m> {
    module: Reader<'m>,
    /// Of variables and values.
    own: FxHashMap<u32, String>,
    /// Of the values that a `DebugValue` gives to a whole variable.
    described: FxHashMap<u32, String>,
}

pub(super) fn clipped(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}

impl<'m> Names<'m> {
    /// With a view that was decompiled or disassembled, what has no name goes by the one there.
    pub fn of(module: &'m Module, view: Option<&SourceView>) -> Self {
        let module = Reader(module);
        let (mut own, mut described) = (FxHashMap::default(), FxHashMap::default());
        let listing = view.and_then(SourceView::listing);
        let words = listing
            .unwrap_or("")
            .split(|it: char| !it.is_alphanumeric() && !"_%".contains(it));
        for word in words {
            let id = word.strip_prefix(['_', '%']).and_then(|it| it.parse().ok());
            own.extend(id.map(|id| (id, word.to_owned())));
        }
        let mut named = FxHashSet::default();
        for it in module.instructions().filter(|it| it.is(Op::Name)) {
            let (id, name) = (it.arg(0), clipped(&it.name_at(1)));
            // Slang keeps several variables in one, and glslang each argument in a `param`.
            let is_shared = !named.insert(id) && own.get(&id) != Some(&name);
            match is_shared || name == "param" && listing.is_none() {
                true => drop(own.remove(&id)),
                false => own.extend((!name.is_empty()).then_some((id, name))),
            }
        }
        let mut names = Self {
            module,
            own,
            described: FxHashMap::default(),
        };
        for it in module.instructions().filter(|_| listing.is_none()) {
            match module.debug_info(it) {
                Some((debug_op::DECLARE, &[variable, id, _])) => {
                    let name = names.of_debug_variable(variable);
                    names.own.extend(name.map(|it| (id, it)));
                }
                Some((debug_op::VALUE, &[variable, id, _])) => {
                    described.extend(names.of_debug_variable(variable).map(|it| (id, it)));
                }
                Some((debug_op::GLOBAL_VARIABLE, &[name, _, _, _, _, _, _, id, ..])) => {
                    let name = names.string(name).filter(|_| !names.own.contains_key(&id));
                    names.own.extend(name.map(|it| (id, it)));
                }
                _ => {}
            }
        }
        Self { described, ..names }
    }

    fn string(&self, id: u32) -> Option<String> {
        let text = self.module.short_string(id)?;
        (!text.is_empty()).then(|| clipped(&text))
    }

    fn of_debug_variable(&self, variable: u32) -> Option<String> {
        self.string(self.module.definition(variable)?.arg(2))
    }

    /// The part of a variable that a `DebugValue` sets.
    pub(super) fn of_debug_part(&self, variable: u32, indices: &[u64]) -> Option<String> {
        let mut name = self.of_debug_variable(variable)?;
        let mut ty = self.module.definition(variable)?.arg(3);
        for &index in indices.iter().take(8) {
            let (kind, operands) = self.module.debug_info(self.module.definition(ty)?)?;
            if kind == debug_op::TYPE_COMPOSITE {
                let member = self
                    .module
                    .definition(*operands.get(9..)?.get(index as usize)?)?;
                name = format!("{name}.{}", self.string(member.arg(2))?);
                ty = member.arg(3);
            } else {
                (name, ty) = (format!("{name}[{index}]"), *operands.first()?);
            }
        }
        Some(name)
    }

    pub(super) fn own(&self, id: u32) -> Option<&String> {
        self.own.get(&id)
    }

    pub(super) fn of_value(&self, id: u32) -> Option<String> {
        self.own(id).or(self.described.get(&id)).cloned()
    }

    pub(super) fn member(&self, structure: &Type, member: u32) -> String {
        let name = self.module.member_name(structure.id, member);
        name.map_or_else(|| format!("_m{member}"), |it| clipped(&it))
    }

    /// Such as `lights[3].color.x`, for that scalar of the place or else all of it.
    pub(super) fn of_place(
        &self,
        replay: &Replay,
        place: u32,
        scalar: Option<u32>,
    ) -> Option<String> {
        self.path(replay, place, scalar, 0)
    }

    fn path(&self, replay: &Replay, place: u32, scalar: Option<u32>, depth: u32) -> Option<String> {
        let place = &replay.places[place as usize];
        let mut name = match place.base {
            Base::Loaded(_) if depth == MAX_DEPTH => "…".into(),
            Base::Loaded(from) => self.path(replay, from, None, depth + 1).unwrap_or_default(),
            Base::Id(id) => match self.of_value(id).or_else(|| self.built_in(id)) {
                None if replay.code.is_own(place.class)
                    && place.class != rspirv::spirv::StorageClass::Output =>
                {
                    return None;
                }
                // A block need not have a name of its own.
                name => name.unwrap_or_default(),
            },
        };
        name.extend(place.moved_by.map(|it| format!("[{it}]")));
        let inner = scalar
            .map(|it| place.ty.path_to(it as usize).0)
            .unwrap_or_default();
        let mut ty = &place.base_type;
        for index in place
            .path
            .iter()
            .copied()
            .chain(inner.into_iter().map(i64::from))
        {
            match (&ty.shape, index) {
                // Slang and glslang wrap a structured buffer's elements in a member of their own.
                (Shape::Struct(_), _)
                    if ["__member0", "@data"].contains(&&*self.member(ty, index as u32)) => {}
                (Shape::Struct(_), _) => {
                    name += if name.is_empty() { "" } else { "." };
                    name += &self.member(ty, index as u32);
                }
                (Shape::List(List::Vector, ..), 0..4) => {
                    name += [".x", ".y", ".z", ".w"][index as usize]
                }
                _ => name += &format!("[{index}]"),
            }
            ty = ty.part(index as u64).unwrap_or(ty);
        }
        (!name.is_empty()).then(|| clipped(&name))
    }

    fn built_in(&self, id: u32) -> Option<String> {
        let number = self.module.decoration(id, None, Decoration::BuiltIn)?;
        Some(format!("{:?}", BuiltIn::from_u32(number)?))
    }
}
