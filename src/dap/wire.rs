//! Messages of the Debug Adapter Protocol: a header with a length, and JSON.

use std::io::{BufRead, Read, Write};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const MAX_HEADER_BYTES: u64 = 1024;
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// `None` once the editor has closed the stream.
pub fn read(input: &mut impl BufRead) -> Result<Option<Value>> {
    let mut length = None;
    loop {
        let mut line = String::new();
        if input.by_ref().take(MAX_HEADER_BYTES).read_line(&mut line)? == 0 {
            return Ok(None);
        }
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse::<usize>().ok();
            }
            Some(_) => {}
            None => break,
        }
    }
    let length =
        length.context("--dap expects the Debug Adapter Protocol, and got no Content-Length")?;
    ensure!(
        length <= MAX_MESSAGE_BYTES,
        "the editor sent a message of {length} bytes"
    );
    let mut body = vec![0; length];
    input
        .read_exact(&mut body)
        .context("the editor's message is cut short")?;
    serde_json::from_slice(&body).context("the editor's message is not JSON")
}

pub struct Sender<W> {
    output: W,
    sent: u64,
}

impl<W: Write> Sender<W> {
    pub fn new(output: W) -> Self {
        Self { output, sent: 0 }
    }

    pub fn respond(&mut self, request: &Value, outcome: Result<Value>) -> Result<()> {
        let mut response = json!({
            "type": "response",
            "request_seq": request["seq"],
            "command": request["command"],
            "success": outcome.is_ok(),
        });
        match outcome {
            Ok(body) => response["body"] = body,
            Err(error) => response["message"] = format!("{error:#}").into(),
        }
        self.send(response)
    }

    pub fn event(&mut self, name: &str, body: Value) -> Result<()> {
        self.send(json!({ "type": "event", "event": name, "body": body }))
    }

    fn send(&mut self, mut message: Value) -> Result<()> {
        self.sent += 1;
        message["seq"] = self.sent.into();
        let text = message.to_string();
        write!(self.output, "Content-Length: {}\r\n\r\n{text}", text.len())?;
        Ok(self.output.flush()?)
    }
}
