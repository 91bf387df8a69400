//! DWARF and the symbol table, in an ELF or a PE file.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use addr2line::{Loader, gimli};
use anyhow::{Result, anyhow};
use cpp_demangle::DemangleOptions;
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use super::tail_calls::{self, Skipped};
use super::{DebugInfo, Named, Target};

const MAX_MERGED: usize = 8;

pub struct Dwarf {
    /// It also finds `.dwo` and `.dwp` files.
    loader: Loader,
    data: ReadCache<File>,
}

impl Dwarf {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            loader: Loader::new(path).map_err(|error| anyhow!("{error}"))?,
            data: ReadCache::new(File::open(path)?),
        })
    }

    fn address(&self, offset: u64) -> u64 {
        self.loader.relative_address_base().wrapping_add(offset)
    }

    fn at_address(&self, address: u64) -> Vec<Named> {
        let frames = self.loader.find_frames(address).into_iter();
        let frames = frames.flat_map(|mut all| std::iter::from_fn(move || all.next().ok()?));
        let named = frames.map(|it| Named {
            function: (it.function).and_then(|it| Some(plain_name(&it.raw_name().ok()?))),
            file: it.location.as_ref().and_then(|it| Some(it.file?.into())),
            line: it.location.and_then(|it| it.line),
            ..Named::default()
        });
        let mut all: Vec<_> = named.collect();
        let (mut outermost, symbols) = (all.pop().unwrap_or_default(), self.symbols_at(address));
        outermost.function = outermost.function.or(symbols.first().cloned());
        // The debug info may leave out a symbol's namespace.
        let own = outermost.function.as_deref().unwrap_or_default();
        // The C library gives many a function several names.
        let is_merged = symbols.len() > 1 && !own.starts_with('_');
        let others = symbols
            .into_iter()
            .filter(|it| is_merged && it.rsplit("::").next() != own.rsplit("::").next());
        outermost.merged_with = others.take(MAX_MERGED).collect();
        all.push(outermost);
        all
    }

    /// The nearest symbol is no answer: a stripped file has only some.
    fn symbols_at(&self, address: u64) -> BTreeSet<String> {
        let Ok(file) = object::File::parse(&self.data) else {
            return BTreeSet::new();
        };
        let all = file.symbols().chain(file.dynamic_symbols());
        let around = all.filter(|it| {
            it.kind() == SymbolKind::Text && address.wrapping_sub(it.address()) < it.size()
        });
        around
            .filter_map(|it| Some(plain_name(it.name().ok()?)))
            .collect()
    }
}

impl DebugInfo for Dwarf {
    fn at(&self, offset: u64) -> Vec<Named> {
        self.at_address(self.address(offset))
    }

    fn tail_calls(&self, return_offset: u64, target: &Target) -> Vec<Vec<Named>> {
        let file = object::File::parse(&self.data).ok();
        match file.and_then(|file| tail_calls::find(&file, self.address(return_offset), target)) {
            Some(Skipped::Jumps(all)) => all.into_iter().map(|it| self.at_address(it)).collect(),
            Some(Skipped::Somewhere(name)) => vec![vec![Named {
                function: Some(plain_name(&name)),
                ..Named::default()
            }]],
            None => Vec::new(),
        }
    }
}

/// Without the types of its parameters.
fn plain_name(name: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let of_cpp = || {
        cpp_demangle::Symbol::new(name.strip_prefix("_Z").and(Some(name))?)
            .ok()?
            .demangle(&options)
            .ok()
    };
    (addr2line::demangle(name, gimli::DW_LANG_Rust).or_else(of_cpp)).unwrap_or_else(|| name.into())
}
