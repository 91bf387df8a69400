//! Finding the file that describes a module. Only its build id makes a file the right one.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crashtrace_dump::{HexBytes, pdb_build_id};
use object::{Object, ReadCache};

const SYSTEM_FOLDER: &str = "/usr/lib/debug/.build-id";
/// A build folder has many of these, and none has a build id.
const UNLINKED: &[&str] = &["o", "obj", "a", "lib", "rlib", "rmeta", "d", "dwo"];

#[derive(Default)]
pub(super) struct Files {
    /// With all that is below them.
    folders: Vec<PathBuf>,
    /// The files that a program which has just run was loaded from.
    loaded: Vec<PathBuf>,
    in_folders: OnceLock<Vec<DebugFile>>,
}

#[derive(Clone)]
pub struct DebugFile {
    pub path: PathBuf,
    pub format: Format,
    pub has_lines: bool,
    has_symbols: bool,
    build_id: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Format {
    /// ELF or PE, with DWARF if it has lines.
    Object,
    Pdb,
}

impl Files {
    pub fn new(folders: &[PathBuf], loaded: &[PathBuf]) -> Self {
        Self {
            folders: folders.into(),
            loaded: loaded.into(),
            ..Self::default()
        }
    }

    /// The file that says most, or why there is none.
    pub(super) fn find(&self, module: &str, build_id: Option<&str>) -> Result<DebugFile, String> {
        let loaded = self
            .loaded
            .iter()
            .filter(|it| it.file_name() == Some(module.as_ref()));
        let Some(build_id) = build_id else {
            let found = Vec::from_iter(loaded.filter_map(|it| DebugFile::read(it)));
            return <[_; 1]>::try_from(found).map(|[only]| only).map_err(|_| {
                "it has no build id, so no file is known to be that build; link it with --build-id, or with /DEBUG".into()
            });
        };
        let beside = loaded
            .flat_map(|it| beside(it))
            .chain(system_file(build_id));
        let beside: Vec<_> = beside.filter_map(|it| DebugFile::read(&it)).collect();
        let in_folders = self.in_folders.get_or_init(|| below(&self.folders));
        let all = || in_folders.iter().chain(&beside);
        let matching = all().filter(|it| it.build_id.as_deref() == Some(build_id));
        if let Some(best) = matching.max_by_key(|it| (it.has_lines, it.has_symbols)) {
            return Ok(best.clone());
        }
        Err(
            match all().find(|it| is_named_after(&it.path, module.as_ref())) {
                Some(other) => format!(
                    "{} is refused, as its build id is {} and the dump's is {build_id}",
                    other.path.display(),
                    other.build_id.as_deref().unwrap_or("absent")
                ),
                None if self.folders.is_empty() => {
                    format!("pass --symbols with a folder that has build {build_id}")
                }
                None => format!("no file below --symbols has the build id {build_id}"),
            },
        )
    }
}

/// Such as `game.debug` or `Game.pdb`, for `game` or `game.exe`.
fn is_named_after(file: &Path, module: &Path) -> bool {
    let stem = |path: &Path| {
        path.file_name()?
            .to_str()?
            .split('.')
            .next()
            .map(str::to_lowercase)
    };
    stem(file) == stem(module)
}

/// The module itself, and the debug files that a build leaves next to it.
fn beside(module: &Path) -> Vec<PathBuf> {
    let folder = module.parent().unwrap_or(module);
    let entries = [folder.into(), folder.join(".debug")]
        .into_iter()
        .flat_map(fs::read_dir);
    let paths = entries.flatten().flatten().map(|it| it.path());
    paths.filter(|it| is_named_after(it, module)).collect()
}

/// A dump's build id holds only hex digits.
fn system_file(build_id: &str) -> Option<PathBuf> {
    let (start, rest) = build_id.split_at_checked(2)?;
    Some(
        Path::new(SYSTEM_FOLDER)
            .join(start)
            .join(format!("{rest}.debug")),
    )
}

fn below(roots: &[PathBuf]) -> Vec<DebugFile> {
    let (mut paths, mut found, mut seen) = (roots.to_vec(), Vec::new(), HashSet::new());
    while let Some(path) = paths.pop() {
        if !path.is_dir() {
            found.extend(DebugFile::read(&path));
        } else if !path.ends_with(".git") && seen.insert(path.canonicalize().ok()) {
            // Links may go round, so each folder is read once.
            paths.extend(
                fs::read_dir(path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| it.path()),
            );
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found
}

impl DebugFile {
    fn read(path: &Path) -> Option<Self> {
        let is_unlinked = path
            .extension()
            .is_some_and(|it| UNLINKED.iter().any(|known| it == *known));
        (path.is_file() && !is_unlinked).then_some(())?;
        Self::of_object(path).or_else(|| Self::of_pdb(path))
    }

    fn of_object(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(path).ok()?);
        let file = object::File::parse(&data).ok()?;
        let of_pdb = || (file.pdb_info().ok()?).map(|it| pdb_build_id(it.guid(), it.age()));
        let build_id = file
            .build_id()
            .ok()
            .flatten()
            .map(Vec::from)
            .or_else(of_pdb);
        Some(Self {
            path: path.into(),
            format: Format::Object,
            has_lines: file.has_debug_symbols(),
            has_symbols: file.symbols().next().is_some(),
            build_id: build_id.map(|it| HexBytes(it).to_string()),
        })
    }

    fn of_pdb(path: &Path) -> Option<Self> {
        let mut pdb = pdb_addr2line::pdb::PDB::open(File::open(path).ok()?).ok()?;
        let header = pdb.pdb_information().ok()?;
        // Tools that add to a PDB raise the age in its header, but not this one.
        let age = pdb.debug_information().ok()?.age().unwrap_or(header.age);
        Some(Self {
            path: path.into(),
            format: Format::Pdb,
            has_lines: true,
            has_symbols: true,
            build_id: Some(HexBytes(pdb_build_id(header.guid.to_bytes_le(), age)).to_string()),
        })
    }
}
