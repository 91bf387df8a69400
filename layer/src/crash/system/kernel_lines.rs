//! The GPU drivers' lines among the kernel's.
//!
//! No line is copied. An event's text is put together from the patterns below and the numbers and
//! identifiers that they match, so no process's name can reach a dump.

use std::time::Duration;

use crashtrace_dump::LogEventKind::{Fault, Other, OutOfMemory, Timeout};
use crashtrace_dump::{FaultAddress, FaultAddressKind, Hex, LogEvent, LogEventKind, Process};

/// A storm of faults fills the log with thousands of lines a second.
pub const MAX_LINES: usize = 10_000;
const MAX_EVENTS: usize = 32;
/// The lines of one event follow each other within this time.
const SPREAD: Duration = Duration::from_secs(1);

pub struct Line {
    pub age: Duration,
    pub text: String,
}

/// What the kernel's lines call this process.
pub struct Identity {
    /// `None` in a container, whose pids are not the kernel's.
    pub pid: Option<u32>,
    pub name: String,
    /// Some drivers give the id and the name of the thread that made the device.
    pub threads: Vec<(u64, String)>,
    /// Its GPU's, if known. Another vendor's driver speaks of another GPU.
    pub vendor_id: Option<u32>,
}

impl Identity {
    fn uses(&self, driver: &str) -> bool {
        match self.vendor_id {
            Some(0x1002) => driver == "amdgpu",
            Some(0x10de) => driver == "NVRM",
            Some(0x8086) => matches!(driver, "xe" | "i915"),
            _ => true,
        }
    }

    fn whose(&self, driver: &str, pid: u32, name: Option<&str>) -> Process {
        let is_own_name = |name| {
            name == self.name || driver != "amdgpu" && self.threads.iter().any(|it| it.1 == name)
        };
        let is_own_id = |own| own == pid || self.threads.iter().any(|it| it.0 == u64::from(pid));
        match (self.pid.map(is_own_id), name.map(is_own_name)) {
            (Some(true), _) | (None, Some(true)) => Process::This,
            // It may be a thread of this process that has ended.
            _ if driver == "i915" => Process::Unknown,
            (Some(false), Some(true)) | (None, None) => Process::Unknown,
            _ => Process::Other,
        }
    }
}

/// A driver, a pattern that may stand anywhere in a line, and the kind of event that it begins.
/// One with no kind adds to that driver's latest event. The first that fits a line is taken.
///
/// `{}` is an identifier or a number, `{name}` and `{pid}` are a process's, and `{*}` is dropped.
const PATTERNS: &[(&str, &str, Option<LogEventKind>)] = &[
    (
        "amdgpu",
        "ring {} timeout, but soft recovered",
        Some(Timeout),
    ),
    (
        "amdgpu",
        "ring {} timeout, signaled seq={}, emitted seq={}",
        Some(Timeout),
    ),
    (
        "amdgpu",
        "[{}] {*}page fault (src_id:{} ring:{} vmid:{} pasid:{}, for process {name} pid {pid}",
        Some(Fault),
    ),
    (
        "amdgpu",
        "[{}] {*}page fault (src_id:{} ring:{} vmid:{} pasid:{})",
        Some(Fault),
    ),
    (
        "amdgpu",
        "GPU fault detected: {} {} for process {name} pid {pid}",
        Some(Fault),
    ),
    ("amdgpu", "GPU fault detected: {} {}", Some(Fault)),
    ("amdgpu", "information: process {name} pid {pid}", None),
    ("amdgpu", "rocess {name} pid {pid}", None),
    ("amdgpu", "in page starting at address {address}", None),
    ("amdgpu", " RW: {}", None),
    (
        "amdgpu",
        "Not enough memory for command submission",
        Some(OutOfMemory),
    ),
    ("amdgpu", "Ring {} reset succeeded", Some(Other)),
    ("amdgpu", "Ring {} reset failed", Some(Other)),
    ("amdgpu", "GPU reset begin", Some(Other)),
    ("amdgpu", "VRAM is lost due to GPU reset", Some(Other)),
    (
        "NVRM",
        "Xid (PCI:{}): {}, pid={pid}, name={name},",
        Some(Other),
    ),
    ("NVRM", "Xid (PCI:{}): {}, pid={pid},", Some(Other)),
    ("NVRM", "Xid (PCI:{}): {},", Some(Other)),
    (
        "xe",
        "Timedout job: seqno={}, lrc_seqno={}, guc_id={}, flags={} in {name} [{pid}]",
        Some(Timeout),
    ),
    (
        "xe",
        "Timedout job: seqno={}, {*}guc_id={}, flags={}",
        Some(Timeout),
    ),
    ("xe", "Faulted Address: {address}", Some(Fault)),
    ("xe", "Engine reset: engine_class={},", Some(Other)),
    (
        "i915",
        "GPU HANG: ecode {}, in {name} [{pid}]",
        Some(Timeout),
    ),
    ("i915", "GPU HANG: ecode {}", Some(Timeout)),
    (
        "i915",
        "{name}[{pid}] context reset due to GPU hang",
        Some(Timeout),
    ),
    ("i915", "context reset due to GPU hang", Some(Timeout)),
];

/// The rest of an Xid 31's line.
const XID_FAULT: &str = "faulted @ {address}. Fault is of type {} {}";

#[derive(Default)]
struct Match<'a> {
    text: String,
    words: Vec<&'a str>,
    name: Option<&'a str>,
    pid: Option<u32>,
    address: Option<u64>,
}

/// The earliest are kept, as later ones are most often their consequences.
pub fn events(lines: &[Line], this: &Identity) -> Vec<LogEvent> {
    let mut events: Vec<(&str, Duration, LogEvent)> = Vec::new();
    for line in lines {
        let known = PATTERNS
            .iter()
            .filter(|(driver, ..)| is_from(&line.text, driver) && this.uses(driver));
        let Some((driver, kind, found)) = known
            .into_iter()
            .find_map(|(driver, pattern, kind)| Some((*driver, *kind, find(pattern, &line.text)?)))
        else {
            continue;
        };
        if let Some(kind) = kind {
            let event = LogEvent {
                kind,
                ms_ago: Some(line.age.as_millis() as u64),
                text: format!("{driver}: {}", found.text),
                ..LogEvent::default()
            };
            events.push((driver, line.age, event));
        }
        let latest = events.iter_mut().rfind(|it| it.0 == driver);
        if let Some((_, _, event)) = latest.filter(|it| it.1.saturating_sub(line.age) < SPREAD) {
            add(event, driver, &found, this);
            if driver == "NVRM" {
                add_xid(event, &found, &line.text, this);
            }
        }
    }
    let mut kept: Vec<LogEvent> = Vec::new();
    for (_, _, mut event) in events {
        if event.process == Process::Other {
            event.address = None;
        }
        event.text = event.text.trim_end_matches([' ', ':']).into();
        event
            .text
            .extend(event.address.map(|it| format!(" at {}", it.address)));
        let is_alike = |it: &LogEvent| (it.process, &it.text) == (event.process, &event.text);
        // Neither a storm of faults nor other processes may crowd out the timeout that follows.
        let like_it = kept
            .iter()
            .filter(|it| (it.kind, it.process) == (event.kind, event.process))
            .count();
        if like_it < MAX_EVENTS / 8 && kept.len() < MAX_EVENTS && !kept.iter().any(is_alike) {
            kept.push(event);
        }
    }
    kept
}

/// The driver's name comes first, or in the function's name that `[drm:` gives.
fn is_from(line: &str, driver: &str) -> bool {
    let rest = line
        .strip_prefix("[drm:")
        .unwrap_or(line)
        .strip_prefix(driver);
    rest.is_some_and(|it| it.starts_with([' ', ':', '_']))
}

fn add(event: &mut LogEvent, driver: &str, found: &Match, this: &Identity) {
    // The kernel gives a pid of zero where it does not know.
    if let Some(pid) = found
        .pid
        .filter(|it| *it != 0 && event.process == Process::Unknown)
    {
        event.process = this.whose(driver, pid, found.name);
    }
    if let Some(address) = found.address.filter(|_| event.kind == Fault) {
        // amdgpu prints 48 bits, and applications see them sign-extended.
        let is_cut = driver == "amdgpu" && address >> 47 == 1;
        let address = Hex(if is_cut {
            address | 0xffff << 48
        } else {
            address
        });
        event.address.get_or_insert(FaultAddress {
            address,
            precision: 4096,
            ..FaultAddress::default()
        });
    }
    match (&mut event.address, found.words.last().copied()) {
        (Some(address), Some("0x1")) if found.text.starts_with(" RW") => {
            address.kind = FaultAddressKind::Write
        }
        (Some(address), Some("0x0")) if found.text.starts_with(" RW") => {
            address.kind = FaultAddressKind::Read
        }
        (Some(address), Some(access)) if access.ends_with("_READ") => {
            address.kind = FaultAddressKind::Read
        }
        (Some(address), Some(access)) if access.ends_with("_WRITE") => {
            address.kind = FaultAddressKind::Write
        }
        _ => {}
    }
}

fn add_xid(event: &mut LogEvent, found: &Match, line: &str, this: &Identity) {
    let meaning;
    (event.kind, meaning) = match found.words.get(1).copied() {
        Some("8") => (Timeout, " the GPU stopped"),
        Some("13") => (Other, " a graphics exception"),
        Some("31") => (Fault, " an MMU fault"),
        Some("79") => (Other, " the GPU has fallen off the bus"),
        Some("109") => (Timeout, " a context-switch timeout"),
        _ => (Other, ""),
    };
    event.text = event.text.trim_end_matches(',').to_owned()
        + if meaning.is_empty() { "" } else { "," }
        + meaning;
    find(XID_FAULT, line).inspect(|fault| add(event, "NVRM", fault, this));
}

fn find<'a>(pattern: &str, line: &'a str) -> Option<Match<'a>> {
    // Before a name that opens a pattern, there is only the kernel's own prefix.
    let line = match pattern.starts_with("{name}") {
        true => line.split_once("[drm] ")?.1,
        false => line,
    };
    let opening = pattern.split('{').next()?;
    let mut starts = line
        .match_indices(opening)
        .take(if opening.is_empty() { 1 } else { 8 });
    starts.find_map(|(start, _)| read(pattern, &line[start..]))
}

/// `line` starts where the pattern does.
fn read<'a>(mut pattern: &str, mut line: &'a str) -> Option<Match<'a>> {
    let mut found = Match::default();
    while let Some((literal, rest)) = pattern.split_once('{') {
        let (hole, rest) = rest.split_once('}')?;
        line = line.strip_prefix(literal)?;
        let next = rest.split('{').next()?;
        let is_word = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '.' | ':');
        let length = match hole {
            "name" | "*" => line.find(next)?,
            "pid" if line.starts_with("'<unknown>'") => "'<unknown>'".len(),
            "address" => line
                .find(|it: char| !it.is_ascii_hexdigit() && !matches!(it, 'x' | '_'))
                .unwrap_or(line.len()),
            _ => line.find(|it| !is_word(it)).unwrap_or(line.len()).min(32),
        };
        let (word, after) = line.split_at(length);
        match hole {
            "name" => found.name = Some(word),
            "pid" => found.pid = word.parse().ok(),
            "address" => {
                found.address =
                    u64::from_str_radix(&word.strip_prefix("0x")?.replace('_', ""), 16).ok()
            }
            "" if word.is_empty() => return None,
            "" => found.words.push(word),
            _ => {}
        }
        found.text += literal;
        found.text += match hole {
            "" => word,
            "name" | "pid" => "_",
            _ => "",
        };
        (pattern, line) = (rest, after);
    }
    found.text += pattern;
    line.starts_with(pattern).then_some(found)
}

#[cfg(test)]
mod tests;
