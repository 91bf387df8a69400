//! A debug adapter for a recorded invocation. Nothing runs: every request moves among steps that are
//! known already, so going back is as cheap as going on.

mod cursor;
mod session;
mod wire;

use std::io::{BufRead, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use crashtrace_analysis::views::Stepping;
use serde::Deserialize;
use serde_json::{Value, json};
use session::Session;

use crate::render::escape::escaped;

const THREAD: u32 = 1;

/// The arguments of a `launch` request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Launch {
    #[serde(alias = "program")]
    pub dump: Option<PathBuf>,
    pub finding: Option<usize>,
    pub shader_db: Vec<PathBuf>,
    pub source_root: Vec<PathBuf>,
    pub stop_on_entry: bool,
}

struct Server<'a> {
    given: &'a Launch,
    open: &'a dyn Fn(&Launch) -> Result<Stepping>,
    session: Option<Session>,
    first_line: u32,
    /// Those to send after the response.
    events: Vec<(&'static str, Value)>,
}

/// `given` is from the command line, and fills in what a `launch` request leaves out.
pub fn serve(
    mut input: impl BufRead,
    output: impl Write,
    given: &Launch,
    open: &dyn Fn(&Launch) -> Result<Stepping>,
) -> Result<()> {
    let mut sender = wire::Sender::new(output);
    let mut server = Server {
        given,
        open,
        session: None,
        first_line: 1,
        events: Vec::new(),
    };
    while let Some(request) = wire::read(&mut input)? {
        let command = request["command"].as_str().unwrap_or("");
        sender.respond(&request, server.answer(command, &request["arguments"]))?;
        for (name, body) in server.events.drain(..) {
            sender.event(name, body)?;
        }
        if command == "disconnect" {
            break;
        }
    }
    Ok(())
}

impl Server<'_> {
    fn answer(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        match (command, &mut self.session) {
            ("initialize", _) => {
                self.first_line = (arguments["linesStartAt1"] != false).into();
                return Ok(json!({
                    "supportsConfigurationDoneRequest": true,
                    "supportsStepBack": true,
                    "supportsEvaluateForHovers": true,
                    "supportsExceptionInfoRequest": true,
                    "supportsTerminateRequest": true,
                }));
            }
            ("launch", _) => self.launch(arguments)?,
            ("terminate", _) => self.events.push(("terminated", json!({}))),
            ("disconnect", _) => {}
            (_, None) => return Err(anyhow!("no dump is open yet")),
            ("configurationDone", Some(session)) => self.events.push(("stopped", session.start())),
            (_, Some(session)) => match session.cursor.go(command) {
                Some(()) => self.events.push(("stopped", session.stopped())),
                None => return session.answer(command, arguments),
            },
        }
        Ok(json!({}))
    }

    /// Only then is it known which lines ran, so only then are breakpoints asked for.
    fn launch(&mut self, arguments: &Value) -> Result<()> {
        let launch = Option::<Launch>::deserialize(arguments)
            .context("the launch configuration is wrong")?;
        let mut launch = launch.unwrap_or_default();
        launch.dump = launch.dump.or(self.given.dump.clone());
        launch.finding = launch.finding.or(self.given.finding);
        launch.shader_db.extend_from_slice(&self.given.shader_db);
        launch
            .source_root
            .extend_from_slice(&self.given.source_root);
        let stepping = (self.open)(&launch)?;
        let lines =
            [&stepping.finding, &stepping.result.summary].map(|it| escaped(it.chars()) + "\n");
        self.session = Some(Session::new(stepping, &launch, self.first_line)?);
        self.events.push((
            "output",
            json!({ "category": "console", "output": lines.concat() }),
        ));
        self.events.push(("initialized", json!({})));
        Ok(())
    }
}
