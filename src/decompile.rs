//! SPIR-V to GLSL. SPIRV-Cross trusts its input, so it runs in a child process with limits.

use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Context;
use crashtrace_shaderdb::{Decompiler, EntryPoint, Module};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// After this many runs that took too long, the process starts no more.
const MAX_TIMEOUTS: u32 = 2;
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

static TIMEOUTS: AtomicU32 = AtomicU32::new(0);

#[derive(clap::Args)]
pub struct Args {
    /// Index of the entry point of the module on standard input
    entry_point: usize,
}

/// The child's side.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    #[cfg(unix)]
    limit_resources();
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let entries = Module::parse(&bytes)?.entry_points();
    let entry = entries
        .get(args.entry_point)
        .context("the module has no such entry point")?;
    write!(io::stdout().lock(), "{}", glsl(&bytes, entry)?)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(not(feature = "decompiler"))]
fn glsl(_: &[u8], _: &EntryPoint) -> anyhow::Result<String> {
    anyhow::bail!("this program was built without the `decompiler` feature")
}

#[cfg(feature = "decompiler")]
fn glsl(bytes: &[u8], entry: &EntryPoint) -> anyhow::Result<String> {
    use spirv_cross2::compile::CompilableTarget;
    use spirv_cross2::compile::glsl::GlslVersion;
    use spirv_cross2::targets::Glsl;

    let model = spirv_cross2::spirv::ExecutionModel::from_u32(entry.execution_model);

    let words: Vec<u32> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect();
    let mut compiler =
        spirv_cross2::Compiler::<Glsl>::new(spirv_cross2::Module::from_words(&words))?;
    compiler.set_entry_point(
        entry.name.as_str(),
        model.context("it does not know this stage")?,
    )?;
    let mut options = Glsl::options();
    options.version = GlslVersion::Glsl460;
    options.vulkan_semantics = true;
    options.common.emit_line_directives = true;
    Ok(compiler.compile(&options)?.to_string())
}

/// No core file with the shader in it, no memory without end, and no spinning on as an orphan.
#[cfg(unix)]
fn limit_resources() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let seconds = TIME_LIMIT.as_secs() * 2;
    for (resource, limit) in [
        (Resource::Core, 0),
        (Resource::As, 4 << 30),
        (Resource::Cpu, seconds),
    ] {
        // It fails where the limit is lower already.
        let _ = setrlimit(
            resource,
            Rlimit {
                current: Some(limit),
                maximum: Some(limit),
            },
        );
    }
}

/// Decompiles in another process of this program.
pub struct ChildDecompiler {
    time_limit: Duration,
}

impl ChildDecompiler {
    pub fn new() -> Self {
        Self {
            time_limit: TIME_LIMIT,
        }
    }

    fn output_of(&self, command: &mut Command, input: Vec<u8>) -> Result<String, String> {
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped
            .spawn()
            .map_err(|error| format!("the decompiler did not start: {error}"))?;
        let stdin = child.stdin.take();
        std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
        let (output, errors) = (collect(child.stdout.take()), collect(child.stderr.take()));

        let output = output.recv_timeout(self.time_limit);
        if output.is_err() {
            TIMEOUTS.fetch_add(1, Ordering::Relaxed);
            // It may have ended by itself this instant.
            let _ = child.kill();
        }
        let status = child
            .wait()
            .map_err(|error| format!("the decompiler was lost: {error}"))?;
        match (output, status.code()) {
            (Err(_), _) => Err(format!(
                "the decompiler did not finish in {:?}",
                self.time_limit
            )),
            (Ok(glsl), _) if glsl.len() as u64 >= MAX_OUTPUT_BYTES => {
                Err("the decompiled text is too long".into())
            }
            (Ok(glsl), Some(0)) => Ok(glsl),
            (_, Some(1)) => {
                let errors = errors.recv_timeout(self.time_limit).unwrap_or_default();
                let reason = errors
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("crashtrace: ");
                Err(format!("the decompiler refused the module: {reason}"))
            }
            _ => Err(format!("the decompiler crashed ({status})")),
        }
    }
}

impl Decompiler for ChildDecompiler {
    fn decompile(&self, spirv: &[u8], entry: &EntryPoint) -> Result<String, String> {
        if TIMEOUTS.load(Ordering::Relaxed) >= MAX_TIMEOUTS {
            return Err("the decompiler was not run, as it had hung on other shaders".into());
        }
        let entries = Module::parse(spirv)
            .map_err(|error| error.to_string())?
            .entry_points();
        let index = entries
            .iter()
            .position(|it| it == entry)
            .ok_or("the module has no such entry point")?;
        let program = std::env::current_exe()
            .map_err(|error| format!("the decompiler was not found: {error}"))?;
        self.output_of(
            Command::new(program)
                .arg("decompile")
                .arg(index.to_string()),
            spirv.to_vec(),
        )
    }
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        // The exit status tells whether this is all of it.
        let _ = pipe.map(|pipe| pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// A shell stands in for the child. The input is more than a pipe holds, and is never read.
    fn child_that(script: &str, time_limit: Duration) -> Result<String, String> {
        ChildDecompiler { time_limit }
            .output_of(Command::new("sh").args(["-c", script]), vec![0; 1 << 20])
    }

    #[test]
    fn a_crash_is_an_error_and_its_output_is_not_used() {
        let error = child_that("ulimit -c 0; echo half; kill -SEGV $$", TIME_LIMIT).unwrap_err();
        assert!(
            error.contains("crashed") && error.contains("SIGSEGV"),
            "{error}"
        );
    }

    #[test]
    fn a_hang_is_cut_off() {
        let error = child_that("exec sleep 1000", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error, "the decompiler did not finish in 50ms");
    }

    #[test]
    fn output_without_end_is_cut_off() {
        assert_eq!(
            child_that("exec yes", TIME_LIMIT * 5).unwrap_err(),
            "the decompiled text is too long"
        );
    }

    #[test]
    fn a_refusal_keeps_its_reason() {
        let error = child_that("echo 'crashtrace: no such opcode' >&2; exit 1", TIME_LIMIT);
        assert_eq!(
            error.unwrap_err(),
            "the decompiler refused the module: no such opcode"
        );
    }
}
