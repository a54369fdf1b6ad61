//! Sending a load: a thread for each client.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use servesim_base::{Draws, Error, Purpose, Warning};
use servesim_workload::WORDS;

use super::client::{Client, Failure, Streamed};
use super::load::{Load, Pace};
use super::summary::{Answer, ProbedRun, summarise};

const POLL: Duration = Duration::from_millis(50);
/// How often something is tried again, each time after a longer pause.
const RETRIES: u32 = 3;
/// A load ends after so many requests from each client, or so many in all if that is more.
const MOST_ROUNDS: u32 = 4;
const ENOUGH_REQUESTS: u32 = 16;
/// In the order in which they are tried: the path, and whether to send `ignore_eos`.
const APIS: [(&str, bool); 3] =
    [("/v1/completions", true), ("/v1/chat/completions", true), ("/v1/chat/completions", false)];

pub struct Prober<'a> {
    requester: Requester,
    should_stop: &'a dyn Fn() -> bool,
    log: &'a dyn Fn(&str, &str),
    pub pace: Pace,
}

/// What the clients of one load share.
struct Shared {
    next_id: AtomicU32,
    is_over: AtomicBool,
    /// They start together once this is released.
    start: RwLock<Instant>,
}

/// What each client's thread has a copy of.
#[derive(Clone)]
struct Requester {
    client: Client,
    model: String,
    api: (&'static str, bool),
    /// The tokens that the server adds to a prompt's words.
    added_tokens: u32,
}

impl<'a> Prober<'a> {
    /// Finds the API that the server takes, what it adds to a prompt, and how quick it is.
    pub fn warmed_up(
        client: Client,
        model: &str,
        longest_prompt: u32,
        should_stop: &'a dyn Fn() -> bool,
        log: &'a dyn Fn(&str, &str),
    ) -> Result<Self, Failure> {
        const FIRST: [u32; 2] = [32, 8];
        let pace = Pace { per_prompt_token: Duration::ZERO, per_output_token: Duration::ZERO };
        let requester =
            Requester { client, model: model.to_owned(), api: APIS[0], added_tokens: 0 };
        let (mut it, mut others) =
            (Self { requester, should_stop, log, pace }, APIS.into_iter().skip(1));
        let first = loop {
            match (it.send_one(FIRST), others.next()) {
                (Err(Failure::Unsupported(_)), Some(api)) => it.requester.api = api,
                (result, _) => break result?,
            }
        };
        it.requester.added_tokens = first.input_tokens.map_or(0, |it| it.saturating_sub(FIRST[0]));
        let prompt = longest_prompt.min(1024);
        let second = it.send_one([prompt, FIRST[1]])?;
        it.pace = Pace {
            per_prompt_token: second.first_token / prompt,
            per_output_token: second.tpot().unwrap_or_default(),
        };
        Ok(it)
    }

    /// Runs a load in about its `share` of the time, and says where the server did not do as asked.
    pub fn run(&self, load: Load, share: Duration) -> Result<(ProbedRun, Vec<Warning>), Failure> {
        let most = (MOST_ROUNDS * load.clients).max(ENOUGH_REQUESTS);
        let (answers, duration) = self.send(load.clients, move |id, elapsed| {
            (id < load.clients || id < most && elapsed < share / 2).then(|| load.draw(id))
        })?;
        Ok(summarise(load, &answers, duration))
    }

    /// Repeats `attempt` while the server is in passing trouble.
    pub fn retrying<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        for retry in 0..RETRIES {
            match attempt() {
                Err(Failure::Passing { error, retry_after }) => {
                    let pause = Duration::from_secs(1 << retry).max(retry_after);
                    let again = format!("trying again in {} s, with less load", pause.as_secs());
                    (self.log)("warning", &format!("{}; {again}", error.brief()));
                    self.pause(pause)?;
                }
                result => return result,
            }
        }
        attempt()
    }

    fn pause(&self, time: Duration) -> Result<(), Failure> {
        let end = Instant::now().checked_add(time).filter(|&it| it < self.requester.client.end);
        let end = end.ok_or(Failure::OutOfTime)?;
        while Instant::now() < end {
            self.check()?;
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Failure> {
        if (self.should_stop)() { Err(Failure::Stopped) } else { Ok(()) }
    }

    fn send_one(&self, lengths: [u32; 2]) -> Result<Streamed, Failure> {
        let send = || self.send(1, move |id, _| (id == 0).then_some(lengths));
        Ok(self.retrying(send)?.0[0].streamed)
    }

    /// Has `clients` send requests for as long as `next` gives their lengths. The first failure
    /// ends them all. Nobody waits for their threads, which a silent server could hold up.
    fn send(
        &self,
        clients: u32,
        next: impl Fn(u32, Duration) -> Option<[u32; 2]> + Copy + Send + 'static,
    ) -> Result<(Vec<Answer>, Duration), Failure> {
        let (results, received) = mpsc::channel();
        let (next_id, is_over) = Default::default();
        let shared = Arc::new(Shared { next_id, is_over, start: RwLock::new(Instant::now()) });
        let is_over = &shared.is_over;
        let mut gate = shared.start.write().expect("nobody else has it yet");
        for _ in 0..clients {
            let (requester, results, shared) =
                (self.requester.clone(), results.clone(), shared.clone());
            let work = move || {
                let Ok(start) = shared.start.read().map(|it| *it) else { return };
                let is_over = || shared.is_over.load(Relaxed);
                let next = || next(shared.next_id.fetch_add(1, Relaxed), start.elapsed());
                while let Some(asked @ [input, output]) = next().filter(|_| !is_over()) {
                    let answer = |streamed| Answer { input, output, streamed };
                    _ = results.send(requester.send(asked, &is_over).map(answer));
                }
            };
            if let Err(error) = std::thread::Builder::new().spawn(work) {
                is_over.store(true, Relaxed);
                let error = Error::new(format!("cannot start a thread: {error}"));
                return Err(Failure::Lasting(error.fix("lower --max-concurrency")));
            }
        }
        let start = Instant::now();
        *gate = start;
        drop((gate, results));
        let mut answers = Vec::new();
        let outcome = loop {
            match self.check().map(|()| received.recv_timeout(POLL)) {
                Ok(Ok(Ok(answer))) => answers.push(answer),
                Ok(Err(RecvTimeoutError::Timeout)) => {}
                Ok(Err(RecvTimeoutError::Disconnected)) => break Ok((answers, start.elapsed())),
                Ok(Ok(Err(failure))) | Err(failure) => break Err(failure),
            }
        };
        is_over.store(true, Relaxed);
        outcome
    }
}

impl Requester {
    fn send(
        &self,
        [input, output]: [u32; 2],
        is_over: &dyn Fn() -> bool,
    ) -> Result<Streamed, Failure> {
        // Text, as real clients send. It is new each time, or a second probe would hit the prefix cache.
        let mut draws = Draws::new(RandomState::new().hash_one(0), Purpose::Text, 0);
        let word = |_| WORDS[draws.between(0, WORDS.len() as u32 - 1) as usize];
        let text =
            Vec::from_iter((0..input.saturating_sub(self.added_tokens).max(1)).map(word)).join(" ");
        let (path, ignores_eos) = self.api;
        let mut body = json!({"model": self.model, "max_tokens": output, "stream": true, "stream_options": {"include_usage": true}});
        match path.contains("chat") {
            true => body["messages"] = json!([{"role": "user", "content": text}]),
            false => body["prompt"] = text.into(),
        }
        if ignores_eos {
            body["ignore_eos"] = Value::Bool(true);
        }
        self.client.stream(path, &body, is_over)
    }
}
