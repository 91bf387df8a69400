//! A scratch folder to run the program in, and dumps to give it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crashtrace_dump::*;
use crashtrace_scenes::demo::SCENES;
use crashtrace_shaderdb::{AccessKind, Module, Site};
use rustix::fs::{FlockOperation, flock};
use serde_json::{Value, json};

use crate::synthetic::*;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_crashtrace");
/// Lavapipe's threads race to the first fault. With one, a scene always faults at the same offset.
pub const ONE_DRIVER_THREAD: (&str, &str) = ("LP_NUM_THREADS", "1");
/// Stores through the pointer at offset 8 of its push constants; built with its source.
pub const PARTICLES: &[u8] = include_bytes!("../../testkit/scenes/shaders/spv/particles.comp.spv");
pub const STORE: &str = "particles.positions[index] = position;";
pub const GOLDEN: &[u8] = include_bytes!("../../dump/tests/golden/format-1.ctdump");

/// Each scene's name, with the file that it really leaves on lavapipe. Nextest gives each test a
/// process, so the first of a run plays the scenes and leaves the files for the others.
pub static DEMOS: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("demos");
    fs::create_dir_all(&kept).unwrap();
    let turn = fs::File::open(&kept).unwrap();
    flock(&turn, FlockOperation::LockExclusive).unwrap();
    let (run, stamp) = (std::env::var("NEXTEST_RUN_ID").ok(), kept.join("run"));
    if run.is_none() || run != fs::read_to_string(&stamp).ok() {
        play_demos(&kept);
        fs::write(stamp, run.unwrap_or_default()).unwrap();
    }
    let read = |name| (name, fs::read(kept.join(name)).unwrap());
    SCENES.iter().map(|scene| read(scene.name)).collect()
});

fn play_demos(kept: &Path) {
    let play = |name: &str| {
        let folder = Folder::new();
        folder.run(&format!("demo {name} --out .")).succeeded();
        let dumps = dumps_in(&folder.path("")).unwrap();
        fs::copy(dumps.last().unwrap(), kept.join(name)).unwrap();
    };
    // The scenes spend most of their time waiting for a time limit.
    for scenes in SCENES.chunks(4) {
        std::thread::scope(|scope| {
            for scene in scenes {
                scope.spawn(|| play(scene.name));
            }
        });
    }
}

pub struct Folder(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn save(&self, name: impl AsRef<Path>, dump: &Dump) -> PathBuf {
        let path = self.write(name, "");
        dump.replace(&path).unwrap();
        path
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear();
        command
            .env("HOME", self.0.path())
            .envs([ONE_DRIVER_THREAD])
            .envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        outcome(self.command(PROGRAM).args(arguments.split(' ')))
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json")).succeeded()).unwrap()
    }
}

pub fn outcome(command: &mut Command) -> Outcome {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Outcome {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stderr, self.stdout);
        self.stdout
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        let shape = (self.code, self.stdout.as_str(), self.stderr.lines().count());
        assert_eq!(shape, (Some(1), "", 1), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{}", self.stderr);
    }
}

/// Whether it holds nothing that steers a terminal or turns text around.
pub fn is_inert(text: &str) -> bool {
    !text.contains(|it: char| {
        it.is_control() && it != '\n'
            || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    })
}

/// A dispatch in a pass called `name` writes to a freed buffer of that name.
pub fn use_after_free(code: &[u8], name: &str) -> Synthetic {
    let mut it = snapshot(Trigger::DeviceLost);
    it.buffer("emitter", 0x10_0000, 64);
    let buffer = it.buffer(name, 0x20_0000, 64);
    let pipeline = it.pipeline("spawn", code);
    let bound = commands()
        .label("frame")
        .label(name)
        .bind(BindPoint::Compute, pipeline);
    it.submit(bound.push(&[0x10_0000, 0x20_0000]).dispatch(name));
    it.destroy(buffer);
    it.fault(FaultAddressKind::Write, 0x20_0000);
    it
}

/// A guard caught that store past its buffer, and one more thing, while the layer was profiling.
pub fn guarded(name: &str) -> Dump {
    let mut it = use_after_free(PARTICLES, name);
    (it.trigger, it.device_fault) = (Trigger::Guard, None);
    let module = Module::parse(PARTICLES).unwrap();
    let accesses = module.analyze(&module.entry_points()[0]).pointer_accesses;
    let store = accesses
        .iter()
        .find(|it| it.kind == AccessKind::Write)
        .unwrap()
        .site;
    // The nearest earlier result that has a name in the source.
    let mut earlier = (0..store.instruction).rev().map(|instruction| Site {
        instruction,
        ..store
    });
    let named = earlier.find(|it| module.value_names(&[*it])[0].as_deref() == Some("index"));
    let [store, index] = [store, named.unwrap()]
        .map(|it| json!({"function": it.function, "instruction": it.instruction}));
    let finding = |kind| {
        json!({
            "kind": kind, "access": "write", "shader": module.hash().to_string(), "stage": "compute",
            "entry_point": "main", "site": store, "invocation": [77, 0, 0], "size": 16, "resource": 1,
            "values": [{"site": index, "bits": "0x4d", "scalar": "unsigned", "width": 32}],
            "address": "0x2004d0", "base": "0x200000", "index": 77, "bound": 4,
            "descriptor": {"set": 0, "binding": 1, "element": 2},
            "command": {"submission": 1, "batch": 0, "path": [0, 4]},
        })
    };
    let guard = json!({"findings": [finding("pointer_out_of_bounds"), finding("descriptor_never_written")]});
    it.guard = serde_json::from_value(guard).unwrap();
    let profiles = json!([{
        "object": 2,
        "durations": {"runs": 3, "longest_ns": 2_500_000, "recent_ns": [1_000_000, 2_500_000, 1_250_000]},
        "compiled": {"guarded": true, "executables": [{
            "name": name, "stages": ["compute"], "subgroup_size": 32,
            "statistics": [["Register Count", "48"]], "code": [{"name": "assembly", "text": "EXIT"}],
        }]},
    }]);
    it.pipeline_profiles = serde_json::from_value(profiles).unwrap();
    it.dump
}

/// `passes` of 100 draws each; draw 77 of the pass in the middle is stuck.
pub fn large_frame(passes: usize) -> Dump {
    let mut it = snapshot(Trigger::Watchdog);
    let mut buffer = commands().label("frame");
    for pass in 0..passes {
        buffer = buffer.label(&format!("pass {pass}"));
        for draw in 0..100 {
            let is_culprit = (pass, draw) == (passes / 2, 77);
            buffer = if is_culprit {
                buffer.bottom(Reached)
            } else {
                buffer
            };
            buffer = buffer.draw(&format!("mesh {pass}.{draw}"));
            buffer = if is_culprit {
                buffer.bottom(NotReached)
            } else {
                buffer
            };
        }
        buffer = buffer.end_label();
    }
    it.submit(buffer);
    it.dump
}

/// Would run code in a page, steer a terminal and turn a line around.
pub const HOSTILE: &str = "</script></title></style><!--\"'><img id=planted src=x onerror=planted=1>\u{1b}[2J\u{9b}\u{202e}\u{2066}\0";

/// `HOSTILE` in every name, and in the shader's source.
pub fn hostile() -> Dump {
    let (mut code, store) = (PARTICLES.to_vec(), STORE.as_bytes());
    let at = code
        .windows(store.len())
        .position(|it| it == store)
        .unwrap();
    let planted = "<img id=planted src=x>\u{202e}\u{1b}".as_bytes();
    code[at..at + planted.len()].copy_from_slice(planted);
    let mut it = use_after_free(&code, HOSTILE);
    let semaphore = it.semaphore(HOSTILE, Some(0));
    it.submit_to(
        1,
        &[timeline(semaphore, 1)],
        commands().draw(HOSTILE).argument(HOSTILE, 1),
        &[],
    );
    it.queues
        .iter_mut()
        .for_each(|it| it.name = Some(HOSTILE.into()));
    it.objects
        .iter_mut()
        .for_each(|it| it.name = Some(HOSTILE.into()));
    (it.device.name, it.device.driver_info) = (HOSTILE.into(), HOSTILE.into());
    (it.application.name, it.trigger_detail) = (HOSTILE.into(), Some(HOSTILE.into()));
    it.description.push((HOSTILE.into(), HOSTILE.into()));
    it.gaps.push(HOSTILE.into());
    it.dump
}
