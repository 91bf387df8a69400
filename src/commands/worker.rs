//! A process that reads dumps for a command. One that a dump brings down costs only that dump.
//!
//! It is this program, under a hidden command. It takes a `Setup` and then questions on standard
//! input, and answers each; all are lines of JSON.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::report::Options;
use crate::limits::{Breach, Limits};
use crate::render::escape::clipped;

/// JSON cannot hold every `PathBuf`.
#[derive(Serialize, Deserialize)]
struct Setup {
    shader_dbs: Vec<OsString>,
    source_roots: Vec<OsString>,
    symbols: Vec<OsString>,
    limits: Limits,
}

#[derive(Serialize, Deserialize)]
enum Reply<T> {
    Answer(T),
    Unreadable(String),
    /// The process has ended.
    GaveUp(Breach),
    /// It has ended with no reply.
    #[serde(skip)]
    Crashed(ExitStatus),
}

/// Starts the process when it is first needed, and again after it has ended.
pub struct Worker {
    command: &'static str,
    setup: Setup,
    process: Option<Child>,
}

impl Worker {
    /// The hidden `command` must lead to `serve`.
    pub fn new(command: &'static str, options: &Options) -> Self {
        let texts = |paths: &[PathBuf]| paths.iter().map(Into::into).collect();
        let setup = Setup {
            shader_dbs: texts(&options.shader_dbs),
            source_roots: texts(&options.source_roots),
            symbols: texts(&options.symbols),
            limits: options.limits,
        };
        Self {
            command,
            setup,
            process: None,
        }
    }

    /// The inner error says why the dump could not be read. The outer one is no fault of the dump's.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
    ) -> Result<Result<T, String>> {
        let was_running = self.process.is_some();
        let mut reply = self.try_once(question)?;
        // The memory may be what earlier dumps have left behind, and a crash may have come from outside.
        if matches!(reply, Reply::Crashed(_))
            || was_running && matches!(reply, Reply::GaveUp(Breach::Memory { .. }))
        {
            reply = self.try_once(question)?;
        }
        Ok(match reply {
            Reply::Answer(answer) => Ok(answer),
            Reply::Unreadable(why) => Err(why),
            Reply::GaveUp(breach) => Err(breach.to_string()),
            Reply::Crashed(status) => Err(format!("the reader crashed on it ({status})")),
        })
    }

    fn try_once<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<Reply<T>> {
        let (mut process, setup) = match self.process.take() {
            Some(process) => (process, None),
            None => (self.start()?, Some(&self.setup)),
        };
        match exchange(&mut process, setup, question) {
            Ok(reply @ (Reply::Answer(_) | Reply::Unreadable(_))) => {
                self.process = Some(process);
                Ok(reply)
            }
            ended => {
                let status = process.wait();
                let status = status.context("a process that read dumps was lost")?;
                Ok(ended.unwrap_or(Reply::Crashed(status)))
            }
        }
    }

    fn start(&self) -> Result<Child> {
        let started = std::env::current_exe().and_then(|program| {
            Command::new(program)
                .arg(self.command)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                // A panic's message may quote the dump.
                .stderr(Stdio::null())
                .spawn()
        });
        started.context("cannot start a process to read dumps")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it. Its answers are all in, so how no longer matters.
        let _ = self.process.as_mut().map(Child::wait);
    }
}

fn exchange<T: DeserializeOwned>(
    process: &mut Child,
    setup: Option<&Setup>,
    question: &impl Serialize,
) -> io::Result<T> {
    let pipes = process.stdin.as_mut().zip(process.stdout.as_mut());
    let (input, output) = pipes.ok_or(io::ErrorKind::NotConnected)?;
    setup.map_or(Ok(()), |setup| write_line(&mut *input, setup))?;
    write_line(input, question)?;
    // Nothing follows the answer, so the buffer holds nothing more when it is dropped.
    let mut line = String::new();
    BufReader::new(output).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn write_line(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// The process's own side. Each `answer` is held to the limits.
pub fn serve<Q: DeserializeOwned, A: Serialize>(
    mut answer: impl FnMut(Q, &Options) -> Result<A>,
) -> Result<ExitCode> {
    let mut lines = io::stdin().lines();
    let setup: Setup = serde_json::from_str(&lines.next().context("no setup was given")??)?;
    let paths = |texts: Vec<OsString>| texts.into_iter().map(PathBuf::from).collect();
    let options = Options {
        shader_dbs: paths(setup.shader_dbs),
        source_roots: paths(setup.source_roots),
        symbols: paths(setup.symbols),
        ..Options::default()
    };
    for line in lines {
        let question = serde_json::from_str(&line?)?;
        let give_up = |breach| drop(write_line(io::stdout(), &Reply::<()>::GaveUp(breach)));
        let reply = match setup.limits.around(give_up, || answer(question, &options)) {
            Ok(answer) => Reply::Answer(answer),
            Err(error) => Reply::Unreadable(in_one_line(error)),
        };
        write_line(io::stdout(), &reply)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn in_one_line(error: anyhow::Error) -> String {
    clipped(&format!("{error:#}"))
}
