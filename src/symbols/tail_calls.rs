//! An optimised function that ends in a Vulkan call jumps to it, and so is on no stack. GCC and Clang
//! describe each call in DWARF, from which such a function is found again.

use std::borrow::Cow;
use std::ops::Range;

use addr2line::Context;
use addr2line::gimli::{
    self, AttributeValue, DebuggingInformationEntry, DwAt, DwarfSections, EndianSlice,
    LittleEndian, SectionId, UnitOffset, UnitRef,
};
use object::{Object, ObjectSection, ObjectSymbol, ReadRef, SymbolKind};

use super::Target;

const MAX_JUMPS: usize = 3;
/// The sections are read whole.
const MAX_SECTION_BYTES: u64 = 1 << 29;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a, 'u> = DebuggingInformationEntry<'u, 'u, Bytes<'a>>;

pub enum Skipped {
    /// The address of each, the innermost first.
    Jumps(Vec<u64>),
    /// The function of this name was called, and which way led on from it is not known.
    Somewhere(String),
}

struct Call {
    /// An address in its instruction.
    at: u64,
    is_jump: bool,
    /// `None` for a call through a pointer.
    callee: Option<Callee>,
}

struct Callee {
    name: String,
    /// Where the same unit has its code.
    start: Option<u64>,
}

struct Finder<'a> {
    context: Context<Bytes<'a>>,
    functions: Vec<(&'a str, Range<u64>)>,
    target: &'a Target,
}

/// `None` if the call before that address went straight to Vulkan, or is not described.
pub fn find<'d>(
    file: &object::File<'d, impl ReadRef<'d>>,
    return_address: u64,
    target: &Target,
) -> Option<Skipped> {
    let load = |id: SectionId| match file.section_by_name(id.name()) {
        _ if matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists) => Ok(Cow::default()),
        Some(it) if it.size() > MAX_SECTION_BYTES => Err(()),
        Some(it) => it.uncompressed_data().map_err(drop),
        None => Ok(Cow::default()),
    };
    let sections = DwarfSections::load(load).ok()?;
    let functions = file
        .symbols()
        .filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
    let functions = functions.filter_map(|it| {
        Some((
            it.name().ok()?,
            it.address()..it.address().checked_add(it.size())?,
        ))
    });
    let finder = Finder {
        context: Context::from_dwarf(sections.borrow(|it| EndianSlice::new(it, LittleEndian)))
            .ok()?,
        functions: functions.collect(),
        target,
    };
    let call = finder
        .calls(return_address.checked_sub(1)?..return_address)
        .into_iter()
        .find(|it| !it.is_jump)?;
    let callee = call.callee.filter(|it| !is_vulkan(&it.name))?;
    Some(
        match <[_; 1]>::try_from(finder.ways(&callee, MAX_JUMPS).unwrap_or_default()) {
            Ok([only]) => Skipped::Jumps(only),
            Err(_) => Skipped::Somewhere(callee.name),
        },
    )
}

fn is_vulkan(name: &str) -> bool {
    (name.strip_prefix("vk")).is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

impl Finder<'_> {
    /// Each series of jumps that may lead from this function to a target. `None` if one leads out of sight.
    fn ways(&self, from: &Callee, jumps_left: usize) -> Option<Vec<Vec<u64>>> {
        let mut code = self
            .functions
            .iter()
            .filter(|(name, range)| match from.start {
                Some(start) => range.start == start,
                None => *name == from.name,
            });
        let (name, hot) = code.next().filter(|first| code.all(|it| it.1 == first.1))?;
        // GCC moves the unlikely branches into a function of their own.
        let is_cold_part = |it: &str| {
            it.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with(".cold"))
        };
        let cold = self
            .functions
            .iter()
            .filter(|it| is_cold_part(it.0))
            .map(|it| &it.1);
        let calls = cold
            .chain([hot])
            .flat_map(|range| self.calls(range.clone()));
        let mut all = Vec::new();
        for jump in calls.filter(|it| it.is_jump) {
            let ways = match &jump.callee {
                Some(it) if !is_vulkan(&it.name) => self.ways(it, jumps_left.checked_sub(1)?)?,
                Some(it) if !self.target.may_be(&it.name) => continue,
                _ => vec![Vec::new()],
            };
            all.extend(ways.into_iter().map(|way| [way, vec![jump.at]].concat()));
        }
        Some(all)
    }

    fn calls(&self, code: Range<u64>) -> Vec<Call> {
        let Some(unit) = self
            .context
            .find_dwarf_and_unit(code.start)
            .skip_all_loads()
        else {
            return Vec::new();
        };
        let (mut entries, mut calls) = (unit.entries(), Vec::new());
        while let Ok(Some((_, entry))) = entries.next_dfs() {
            if [gimli::DW_TAG_call_site, gimli::DW_TAG_GNU_call_site].contains(&entry.tag()) {
                let address = |names| unit.attr_address(attribute(entry, names)?).ok()?;
                let before_return =
                    || address(&[gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc])?.checked_sub(1);
                let at = before_return().or_else(|| address(&[gimli::DW_AT_call_pc]));
                let origin = || {
                    attribute(
                        entry,
                        &[gimli::DW_AT_call_origin, gimli::DW_AT_abstract_origin],
                    )
                };
                calls.extend(at.filter(|it| code.contains(it)).map(|at| {
                    Call {
                        at,
                        is_jump: attribute(
                            entry,
                            &[gimli::DW_AT_call_tail_call, gimli::DW_AT_GNU_tail_call],
                        )
                        .is_some(),
                        callee: origin().and_then(|it| callee(unit, it, 8)),
                    }
                }));
            }
        }
        calls
    }
}

/// The first that it has of these.
fn attribute<'a>(entry: &Entry<'a, '_>, names: &[DwAt]) -> Option<AttributeValue<Bytes<'a>>> {
    names.iter().find_map(|name| entry.attr_value(*name).ok()?)
}

/// A function's name may lie some references away, and after link-time optimisation in another unit.
fn callee<'a>(
    unit: UnitRef<Bytes<'a>>,
    reference: AttributeValue<Bytes<'a>>,
    depth: u32,
) -> Option<Callee> {
    let offset: UnitOffset = match reference {
        AttributeValue::UnitRef(offset) => offset,
        AttributeValue::DebugInfoRef(offset) => {
            let mut headers = unit.dwarf.units();
            let mut headers = std::iter::from_fn(|| headers.next().ok()?);
            let (offset, header) =
                headers.find_map(|it| Some((offset.to_unit_offset(&it)?, it)))?;
            let other = unit.dwarf.unit(header).ok()?;
            return callee(
                other.unit_ref(unit.dwarf),
                AttributeValue::UnitRef(offset),
                depth,
            );
        }
        _ => return None,
    };
    // Clang also names a variable that holds a pointer.
    let entry = unit
        .entry(offset)
        .ok()
        .filter(|it| it.tag() == gimli::DW_TAG_subprogram)?;
    let name = match attribute(&entry, &[gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
        Some(name) => unit.attr_string(name).ok()?.to_string_lossy().into(),
        None => {
            let next = attribute(
                &entry,
                &[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification],
            )?;
            callee(unit, next, depth.checked_sub(1)?)?.name
        }
    };
    let start = unit
        .die_ranges(&entry)
        .and_then(|mut it| it.next())
        .ok()
        .flatten();
    Some(Callee {
        name,
        start: start.map(|it| it.begin),
    })
}
