//! A handler's end of a job. Dropping it aborts what is unfinished, which is how hang-ups work.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use servesim_engine::Dropped;
use tokio::sync::mpsc;

use super::{Server, stopping};
use crate::frontend::Refusal;
use crate::job::{Choice, Command, Job, Sender, Update};

pub struct Call {
    pub server: Arc<Server>,
    pub number: u64,
    pub choices: Vec<Choice>,
    /// The hit of each choice that has finished.
    pub cached_tokens: Vec<u32>,
    updates: mpsc::UnboundedReceiver<Update>,
    unfinished: usize,
}

impl Server {
    /// A number for a job.
    pub(super) fn next_job(&self) -> u64 {
        self.jobs.fetch_add(1, Ordering::Relaxed)
    }
}

impl Call {
    /// Returns once the engine has taken all the choices.
    pub async fn start(
        server: Arc<Server>,
        number: u64,
        arrival: Instant,
        choices: Vec<Choice>,
        sender: Sender,
    ) -> Result<Self, Refusal> {
        let (updates, receiver) = mpsc::unbounded_channel();
        let job = Job {
            number,
            server: server.index,
            arrival,
            choices: choices.clone(),
            sender,
            updates,
        };
        _ = server.commands.send(Command::Submit(job));
        let (unfinished, cached_tokens) = (choices.len(), vec![0; choices.len()]);
        let mut call =
            Self { server, number, choices, cached_tokens, updates: receiver, unfinished };
        call.next().await.map(|_| call)
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    /// Waits for an update. One that was there already waited for the client, so its lag is not ours.
    pub async fn next(&mut self) -> Result<Update, Refusal> {
        let is_awaited = !self.has_updates();
        let update = self.updates.recv().await.ok_or_else(stopping)?;
        match update {
            Update::Tokens { due, .. } if is_awaited => self.server.lag.observe(due),
            Update::Finished { choice, cached_tokens, due } => {
                self.cached_tokens[choice as usize] = cached_tokens;
                self.unfinished -= 1;
                if is_awaited {
                    self.server.lag.observe(due);
                }
            }
            Update::Dropped(Dropped::QueueFull) => {
                return Err(Refusal::unavailable("The request queue is full."));
            }
            Update::Dropped(Dropped::TooLong) => {
                return Err(Refusal::bad(
                    "input_tokens",
                    "The prompt or its images do not fit this server.",
                ));
            }
            Update::Dropped(_) => return Err(stopping()),
            Update::Tokens { .. } | Update::Accepted => {}
        }
        Ok(update)
    }

    pub async fn finish(&mut self) -> Result<(), Refusal> {
        while !self.is_finished() {
            self.next().await?;
        }
        Ok(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_finished() {
            _ = self.server.commands.send(Command::Abort(self.number));
        }
    }
}
