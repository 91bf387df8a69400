//! Spreads dumps over worker processes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use anyhow::Result;

use super::reader::{Answer, Request};
use crate::commands::report::Options;
use crate::commands::worker::Worker;

pub struct Pool<'a> {
    pub size: usize,
    pub options: &'a Options,
}

impl Pool<'_> {
    /// `take` gets each request's index with its answer or why it has none, in any order.
    pub fn ask(
        &self,
        requests: &[Request],
        mut take: impl FnMut(usize, Result<Answer, String>) -> Result<()>,
    ) -> Result<()> {
        let next = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let (sender, answers) = mpsc::sync_channel(256);
            for _ in 0..self.size.min(requests.len()) {
                let sender = sender.clone();
                let mut worker = Worker::new("triage-worker", self.options);
                scope.spawn(move || {
                    loop {
                        let index = next.fetch_add(1, Ordering::Relaxed);
                        let Some(request) = requests.get(index) else {
                            break;
                        };
                        if sender.send((index, worker.ask(request))).is_err() {
                            break;
                        }
                    }
                });
            }
            drop(sender);
            answers
                .into_iter()
                .try_for_each(|(index, answer)| take(index, answer?))
        })
    }
}
