//! Running a scene under `crashtrace profile`, and a rig with one slow command.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Buffer, Commands, Gpu, Options, Pipeline, Push, Target, Trap, shaders};
use serde_json::Value;

use crate::common::{Child, Driver, Outcome};

pub const CRASHTRACE: &str = env!("CARGO_BIN_EXE_crashtrace");
pub const HOLD_MS: u64 = 60;

pub fn on(driver: Driver) -> Child {
    Child::on(driver).without_crashtrace()
}

/// Defines the test for each lavapipe.
macro_rules! on_both {
    ($system:ident, $vk14:ident, $test:expr) => {
        #[test]
        fn $system() {
            $test($crate::common::Driver::System);
        }

        #[test]
        #[ignore = "needs the Vulkan 1.4 toolchain"]
        fn $vk14() {
            $test($crate::common::Driver::Vk14);
        }
    };
}
pub(crate) use on_both;

pub struct Profile {
    pub outcome: Outcome,
    pub results: Value,
    pub events: Vec<Value>,
}

/// The text, as a user sees it.
pub fn text(child: Child, flags: &[&str], scene: fn() -> Result<()>) -> Outcome {
    child
        .through(&[&[CRASHTRACE, "profile"], flags, &["--"]].concat())
        .run(scene)
}

impl Profile {
    pub fn of(child: Child, flags: &[&str], scene: fn() -> Result<()>) -> Self {
        Self::by(flags, |wrapper| child.through(wrapper).run(scene))
    }

    /// `run` gets the words that go before the program.
    pub fn by(flags: &[&str], run: impl FnOnce(&[&str]) -> Outcome) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["results", "trace"].map(|name| folder.path().join(name));
        let [results, trace] = paths.each_ref().map(|path| path.to_str().unwrap());
        let own = [
            CRASHTRACE,
            "profile",
            "--format",
            "json",
            "--results",
            results,
            "--trace",
            trace,
        ];
        let outcome = run(&[&own, flags, &["--"]].concat());
        let [results, trace] = [results, trace].map(|path| {
            let bytes = fs::read(path).unwrap_or_else(|error| panic!("{error}\n{outcome}"));
            serde_json::from_slice::<Value>(&bytes).unwrap()
        });
        let events = list(&trace["traceEvents"]).to_vec();
        assert_nested(&events);
        Self {
            outcome,
            results,
            events,
        }
    }

    /// Of the only device.
    pub fn device(&self) -> &Value {
        assert_eq!(list(&self.results["devices"]).len(), 1, "{}", self.outcome);
        &self.results["devices"][0]
    }

    /// `path` is as the table shows it.
    #[track_caller]
    pub fn region(&self, path: &str) -> &Value {
        let found = list(&self.device()["regions"])
            .iter()
            .find(|it| path_of(it) == path);
        found.unwrap_or_else(|| panic!("no {path} in {:#}", self.results))
    }

    #[track_caller]
    pub fn pipeline(&self, name: &str) -> &Value {
        let found = list(&self.device()["pipelines"])
            .iter()
            .find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {:#}", self.results))
    }

    pub fn complete_events(&self, category: &str) -> Vec<&Value> {
        let is_meant = |event: &&Value| event["ph"] == "X" && event["cat"] == category;
        self.events.iter().filter(is_meant).collect()
    }

    #[track_caller]
    pub fn assert_timed(&self, path: &str, count: u64) {
        let region = self.region(path);
        assert!(
            region["count"] == count && list(&region["untimed"]).is_empty(),
            "{region:#}"
        );
    }

    #[track_caller]
    pub fn assert_untimed(&self, path: &str, count: u64, reason: &str) {
        let untimed = &self.region(path)["untimed"][0];
        assert!(
            untimed["count"] == count && untimed["reason"].to_string().contains(reason),
            "{untimed}"
        );
    }

    /// One of the region's runs holds the time in the trap.
    #[track_caller]
    pub fn assert_slow(&self, path: &str) {
        let region = self.region(path);
        assert!(
            number(&region["longest_ms"]) >= HOLD_MS as f64,
            "{region:#}"
        );
    }
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub fn path_of(region: &Value) -> String {
    let names = list(&region["path"])
        .iter()
        .map(|name| name.as_str().unwrap());
    names.collect::<Vec<_>>().join(" > ")
}

/// Viewers drop a complete event that partly overlaps another of its track.
fn assert_nested(events: &[Value]) {
    let nanoseconds = |value: &Value| (number(value) * 1e3).round() as i64;
    let span = |event: &Value| {
        let (track, begin) = (
            (event["pid"].as_u64(), event["tid"].as_u64()),
            nanoseconds(&event["ts"]),
        );
        (track, begin, begin + nanoseconds(&event["dur"]))
    };
    let mut spans: Vec<_> = events
        .iter()
        .filter(|it| it["ph"] == "X")
        .map(span)
        .collect();
    spans.sort_by_key(|(track, begin, end)| (*track, *begin, -end));
    let mut open = Vec::new();
    for (track, begin, end) in spans {
        open.retain(|(outer_track, outer_end)| *outer_track == track && *outer_end > begin);
        assert!(
            open.iter().all(|(_, outer_end)| end <= *outer_end),
            "an event at {begin} ns overlaps"
        );
        open.push((track, end));
    }
}

/// Each of its dispatches and draws counts down, and the one that reaches zero sleeps in the trap.
pub struct Gates {
    pub compute: Pipeline,
    pub graphics: Pipeline,
    pub target: Target,
    pub trap: Trap,
    countdown: Buffer,
    pub gpu: Gpu,
}

impl Gates {
    pub fn new() -> Result<Self> {
        Self::with(&Options::default(), |gpu| gpu.target("target", 8))
    }

    pub fn with(options: &Options, target: impl FnOnce(&Gpu) -> Result<Target>) -> Result<Self> {
        let gpu = Gpu::new(options)?;
        let target = target(&gpu)?;
        let stages = [shaders::FULLSCREEN_VERT, shaders::GATE_FRAG];
        Ok(Self {
            compute: gpu.compute("gate compute", shaders::GATE_COMP, &[])?,
            graphics: gpu.graphics("gate graphics", stages, &target, &[])?,
            trap: Trap::new(&gpu)?,
            countdown: gpu.buffer("countdown", 4)?,
            target,
            gpu,
        })
    }

    fn push(&self) -> Push {
        Push::new()
            .address(self.countdown.address)
            .address(self.trap.address())
    }

    pub fn dispatch(&self, c: &Commands) {
        c.bind(&self.compute)
            .push(&self.compute, self.push())
            .dispatch(1, 1, 1);
    }

    pub fn draw(&self, c: &Commands) {
        c.bind(&self.graphics)
            .push(&self.graphics, self.push())
            .draw(3, 1);
    }

    /// Makes the `nth` action from now sleep, counted from 1; with 0, none.
    pub fn arm(&self, nth: u32) -> Result<()> {
        self.countdown.write(0, &[nth]);
        self.trap.arm()
    }

    pub fn hold(&self, milliseconds: u64) -> Result<()> {
        self.trap.wait_until_entered()?;
        std::thread::sleep(Duration::from_millis(milliseconds));
        self.trap.release()
    }

    /// Submits and waits, with the `nth` action slow.
    pub fn play(&self, buffers: &[vk::CommandBuffer], nth: u32) -> Result<()> {
        self.arm(nth)?;
        let fence = self.gpu.submit(buffers)?;
        if nth > 0 {
            self.hold(HOLD_MS)?;
        }
        Ok(self.gpu.wait(fence)?)
    }
}
