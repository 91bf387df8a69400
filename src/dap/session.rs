//! Answers an editor's questions about one recorded invocation.

use anyhow::{Context, Result, bail, ensure};
use crashtrace_analysis::views::Stepping;
use crashtrace_analysis::{Excerpt, VerdictKind, spelling};
use crashtrace_manifest::is_same_file;
use crashtrace_shaderdb::SourceRoots;
use serde_json::{Value, json};

use super::cursor::Cursor;
use super::{Launch, THREAD};
use crate::render::values::shown;

/// A `#line` directive may give any number, and the lines before it are sent empty.
const MAX_LINE: u32 = 1 << 20;

pub struct Session {
    pub cursor: Cursor,
    /// For each of the stepping's sources, what the editor is told of it.
    sources: Vec<Value>,
    /// What the editor may unfold, by its reference less one, until the cursor moves.
    unfoldable: Vec<Value>,
    /// What the editor calls the first line.
    first_line: u32,
    stops_on_entry: bool,
}

/// A file on disk stands in only if it has the very text that the shader was compiled from.
fn describe(source: &Excerpt, reference: usize, roots: &mut SourceRoots) -> Value {
    let name = source.file.rsplit(['/', '\\']).next();
    let is_same = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        source.lines.iter().all(|(number, known)| {
            let found = lines.get(*number as usize - 1);
            found.unwrap_or(&"").trim() == known.trim()
        })
    };
    match roots.read(&source.file).ok().filter(|it| is_same(&it.1)) {
        Some((path, _)) => json!({ "name": name, "path": path.to_string_lossy() }),
        None => {
            json!({ "name": name, "path": source.file, "sourceReference": reference, "origin": "the dump" })
        }
    }
}

impl Session {
    pub fn new(stepping: Stepping, launch: &Launch, first_line: u32) -> Result<Self> {
        ensure!(
            !stepping.walk.steps.is_empty(),
            "it has no steps: {}",
            stepping.result.summary
        );
        let mut roots = SourceRoots::new(&launch.source_root);
        let sources = stepping.sources.iter().zip(1..);
        Ok(Self {
            sources: sources
                .map(|(it, reference)| describe(it, reference, &mut roots))
                .collect(),
            cursor: Cursor::new(stepping),
            unfoldable: Vec::new(),
            stops_on_entry: launch.stop_on_entry,
            first_line,
        })
    }

    /// Runs to the first breakpoint, or else to the finding. Gives the body of the `stopped` event.
    pub fn start(&mut self) -> Value {
        self.cursor.at = 0;
        if !self.stops_on_entry && !self.cursor.hits_breakpoint(0) {
            self.cursor.go("continue");
        }
        self.stopped()
    }

    pub fn stopped(&mut self) -> Value {
        self.unfoldable.clear();
        let (cursor, stepping) = (&self.cursor, &self.cursor.stepping);
        let (reason, text) = match cursor.at {
            at if cursor.hits_breakpoint(at) => ("breakpoint", None),
            at if at < cursor.last() => (if at == 0 { "entry" } else { "step" }, None),
            _ if !stepping.reaches_finding => ("exception", Some(&stepping.result.summary)),
            _ if stepping.kind == VerdictKind::Breakpoint => ("breakpoint", None),
            _ => ("exception", Some(&stepping.finding)),
        };
        let mut body = json!({ "reason": reason, "threadId": THREAD, "allThreadsStopped": true });
        if let Some(text) = text {
            body["text"] = text.as_str().into();
        }
        body
    }

    pub fn answer(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let number = |name: &str| arguments[name].as_u64().map(|it| it as usize);
        let stepping = &self.cursor.stepping;
        Ok(match command {
            "threads" => json!({ "threads": [{ "id": THREAD, "name": stepping.who }] }),
            "setBreakpoints" => self.set_breakpoints(arguments)?,
            "setExceptionBreakpoints" | "pause" => json!({}),
            "stackTrace" => self.stack(number("startFrame").unwrap_or(0), number("levels")),
            "scopes" => json!({ "scopes": self.scopes(number("frameId")) }),
            "variables" => self.unfold(number("variablesReference").unwrap_or(0))?,
            "evaluate" => self.evaluate(
                arguments["expression"].as_str().unwrap_or(""),
                number("frameId"),
            )?,
            "source" => {
                json!({ "content": text_of(self.source(arguments).context("the dump has no such file")?) })
            }
            "exceptionInfo" => json!({
                "exceptionId": spelling(stepping.kind),
                "description": format!("{}; {}", stepping.finding, stepping.result.summary),
                "breakMode": "always",
            }),
            _ => bail!("a recorded invocation does not support {command:?}"),
        })
    }

    fn source(&self, arguments: &Value) -> Option<&Excerpt> {
        let sources = &self.cursor.stepping.sources;
        let reference = arguments["source"]["sourceReference"]
            .as_u64()
            .or(arguments["sourceReference"].as_u64());
        let path = arguments["source"]["path"].as_str().unwrap_or("");
        let by_reference = reference.and_then(|it| sources.get((it as usize).checked_sub(1)?));
        by_reference.or_else(|| sources.iter().find(|it| is_same_file(path, &it.file)))
    }

    fn set_breakpoints(&mut self, arguments: &Value) -> Result<Value> {
        let given = arguments["breakpoints"].as_array().into_iter().flatten();
        let line = |it: &Value| {
            u32::try_from(it["line"].as_u64()?)
                .ok()?
                .checked_add(1 - self.first_line)
        };
        let lines: Vec<u32> = given
            .map(line)
            .collect::<Option<_>>()
            .context("a breakpoint has no line")?;
        let file = self.source(arguments).map(|it| it.file.clone());
        let steps = self
            .cursor
            .stepping
            .walk
            .steps
            .iter()
            .filter(|it| Some(&it.file) == file.as_ref());
        let visited = std::collections::HashSet::<u32>::from_iter(steps.map(|it| it.line));
        let answer = |line: &u32| {
            let mut answer =
                json!({ "verified": visited.contains(line), "line": self.editors(*line) });
            if !visited.contains(line) {
                answer["message"] = "The recorded invocation did not run this line".into();
            }
            answer
        };
        let answers = Vec::from_iter(lines.iter().map(answer));
        self.cursor
            .breakpoints
            .extend(file.map(|it| (it, lines.into_iter().collect())));
        Ok(json!({ "breakpoints": answers }))
    }

    fn editors(&self, line: u32) -> u32 {
        line.saturating_sub(1 - self.first_line)
    }

    /// A frame's id is one more than the index of its call.
    fn stack(&self, first: usize, count: Option<usize>) -> Value {
        let frames = self.cursor.frames();
        let wanted = frames
            .iter()
            .skip(first)
            .take(count.filter(|it| *it > 0).unwrap_or(usize::MAX));
        let described = wanted.map(|frame| {
            let (file, line) = frame.place.unwrap_or_default();
            let mut described = json!({
                "id": frame.call + 1,
                "name": frame.function.unwrap_or("(unnamed)"),
                "line": self.editors(line),
                "column": 1,
            });
            let mut sources = self.cursor.stepping.sources.iter().zip(&self.sources);
            if let Some((_, source)) = sources.find(|it| it.0.file == file) {
                described["source"] = source.clone();
            }
            described
        });
        json!({ "stackFrames": Vec::from_iter(described), "totalFrames": frames.len() })
    }

    fn visible(&self, frame: Option<usize>) -> [(&'static str, Value); 4] {
        let cursor = &self.cursor;
        let call = frame
            .and_then(|it| it.checked_sub(1))
            .unwrap_or(cursor.step().call);
        [
            ("Locals", cursor.variables(Some(call)).into()),
            ("Globals", cursor.variables(None).into()),
            ("Read from memory", cursor.reads().into()),
            ("Written to memory", cursor.writes().into()),
        ]
    }

    fn scopes(&mut self, frame: Option<usize>) -> Vec<Value> {
        let visible = self.visible(frame);
        let scope = |(name, values)| json!({ "name": name, "variablesReference": self.refer(values), "expensive": false });
        visible.map(scope).into()
    }

    /// 0 for a value that has no parts.
    fn refer(&mut self, value: Value) -> usize {
        if !(value.is_array() || value.is_object()) {
            return 0;
        }
        self.unfoldable.push(value);
        self.unfoldable.len()
    }

    fn unfold(&mut self, reference: usize) -> Result<Value> {
        let parts: Vec<(String, Value)> =
            match self.unfoldable.get(reference.wrapping_sub(1)).cloned() {
                Some(Value::Object(members)) => members.into_iter().collect(),
                Some(Value::Array(items)) => (0..).map(|it| format!("[{it}]")).zip(items).collect(),
                _ => bail!("that variable is from before the last step"),
            };
        let variable = |(name, value)| json!({ "name": name, "value": shown(&value), "variablesReference": self.refer(value) });
        Ok(json!({ "variables": Vec::from_iter(parts.into_iter().map(variable)) }))
    }

    /// Only a name, and the way to a part of what it names.
    fn evaluate(&mut self, expression: &str, frame: Option<usize>) -> Result<Value> {
        let (expression, scopes) = (expression.trim(), self.visible(frame));
        let all = scopes.iter().filter_map(|it| it.1.as_object()).flatten();
        let mut found =
            all.filter_map(|(name, value)| part_of(value, expression.strip_prefix(name)?));
        let value = found
            .next()
            .with_context(|| format!("{expression} has no recorded value here"))?;
        Ok(json!({ "result": shown(value), "variablesReference": self.refer(value.clone()) }))
    }
}

/// `path` is such as `.lights[2].x`, or empty.
fn part_of<'a>(whole: &'a Value, path: &str) -> Option<&'a Value> {
    (path.is_empty() || path.starts_with(['.', '['])).then_some(())?;
    let mut parts = path.split(['.', '[', ']']).filter(|it| !it.is_empty());
    parts.try_fold(whole, |value, part| {
        let component = || {
            ["xyzw", "rgba"]
                .iter()
                .find_map(|it| it.find(part).filter(|_| part.len() == 1))
        };
        value
            .get(part)
            .or_else(|| value.get(part.parse().ok().or_else(component)?))
    })
}

fn text_of(source: &Excerpt) -> String {
    let mut lines = Vec::new();
    for (number, text) in source.lines.iter().filter(|it| it.0 <= MAX_LINE) {
        lines.resize(number.saturating_sub(1) as usize, "");
        lines.push(text);
    }
    match lines.is_empty() {
        true => "// The dump does not hold this file. Name its folder in \"sourceRoot\".\n".into(),
        false => lines.join("\n") + "\n",
    }
}
