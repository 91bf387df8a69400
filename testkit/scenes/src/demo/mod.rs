//! The scenes of `crashtrace demo`: a small game with one bug each.

#[cfg(unix)]
mod bad_access;
mod game;
mod simulated;
mod slow;

use anyhow::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Bug,
    /// Much the same frame, which crashes for another reason.
    LookAlike,
}

pub struct Scene {
    pub name: &'static str,
    pub summary: &'static str,
    /// It needs the sim layer, and its fault or loss is made up.
    pub simulated: bool,
    /// What the scene's process needs in its environment.
    pub variables: &'static [(&'static str, &'static str)],
    play: fn(Variant) -> Result<()>,
}

impl Scene {
    pub fn named(name: &str) -> Option<&'static Self> {
        SCENES.iter().find(|scene| scene.name == name)
    }

    /// Ends the process by a signal or with status 0, unless the scene fails to crash.
    pub fn play(&self, variant: Variant) -> Result<()> {
        // SAFETY: a zeroed limit is valid. The crash is intended, so it leaves no core file.
        #[cfg(unix)]
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed())
        };
        (self.play)(variant)
    }
}

/// Lavapipe loses the device when a wait lasts this long, as a kernel's time limit would.
const TIME_LIMIT: (&str, &str) = ("MESA_VK_MAX_TIMEOUT", "2000");

const SIMULATED_GPU: &[(&str, &str)] = &[
    (
        "CRASHTRACE_SIM_OFFER",
        "amd_marker,ext_fault,binding_report,second_queue",
    ),
    ("CRASHTRACE_SIM_VENDOR", "0x1002"),
];

/// The first is the default.
pub const SCENES: &[Scene] = &[
    Scene {
        name: "wrapping-loop",
        summary: "a count of zero makes a count-down loop wrap",
        simulated: false,
        variables: &[TIME_LIMIT],
        play: slow::wrapping_loop,
    },
    #[cfg(unix)]
    Scene {
        name: "use-after-free",
        summary: "a shader stores through a pointer into a freed buffer",
        simulated: false,
        variables: &[],
        play: bad_access::use_after_free,
    },
    Scene {
        name: "freed-image",
        summary: "an image is freed while another queue still samples it",
        simulated: true,
        variables: SIMULATED_GPU,
        play: simulated::freed_image,
    },
    #[cfg(unix)]
    Scene {
        name: "overrun",
        summary: "254,000 instances index a buffer that holds one",
        simulated: false,
        variables: &[],
        play: bad_access::overrun,
    },
    #[cfg(unix)]
    Scene {
        name: "bad-index",
        summary: "a sentinel becomes an index, and the read lands 2 GiB away",
        simulated: false,
        variables: &[],
        play: bad_access::bad_index,
    },
    Scene {
        name: "long-submission",
        summary: "thousands of healthy dispatches together exceed the time limit",
        simulated: false,
        variables: &[TIME_LIMIT],
        play: slow::long_submission,
    },
    Scene {
        name: "long-dispatch",
        summary: "one dispatch alone exceeds the time limit",
        simulated: false,
        variables: &[TIME_LIMIT],
        play: slow::long_dispatch,
    },
    Scene {
        name: "bad-indirect",
        summary: "ordinary data is used as the arguments of an indirect dispatch",
        simulated: false,
        variables: &[TIME_LIMIT, ("CRASHTRACE_MARKERS", "exact")],
        play: slow::bad_indirect,
    },
    Scene {
        name: "deadlock",
        summary: "a frame waits for a semaphore value that nobody will signal",
        simulated: false,
        variables: &[TIME_LIMIT],
        play: slow::deadlock,
    },
    Scene {
        name: "queue-cycle",
        summary: "two queues wait for each other",
        simulated: true,
        variables: SIMULATED_GPU,
        play: simulated::queue_cycle,
    },
    Scene {
        name: "driver-hang",
        summary: "every command finishes, but the driver never says so",
        simulated: true,
        variables: SIMULATED_GPU,
        play: simulated::driver_hang,
    },
    Scene {
        name: "miscompile",
        summary: "the driver compiles a remainder as a division",
        simulated: true,
        variables: &[
            ("CRASHTRACE_GUARD", "all"),
            // From OpUMod to OpUDiv.
            ("CRASHTRACE_SIM_MISCOMPILE", "ring.comp:137:134"),
        ],
        play: simulated::miscompile,
    },
];
