//! Moves the clusters along with the wall clock, and hands their outputs to those who wait.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use prometheus::proto::MetricFamily;
use rustc_hash::FxHashMap;
use servesim_base::{Nanos, Result};
use servesim_engine::{Cluster, Detail, Dropped, Image, Output, Request};
use tokio::sync::mpsc::UnboundedSender;

use crate::Served;
use crate::clock::Clock;
use crate::job::{Choice, Command, Job, Sender, Update};
use crate::kv_events::Publishers;
use crate::lag::Lag;
use crate::metrics::Metrics;
use crate::prefixes::{Prefixes, Shared};
use crate::recorder::Recorder;
use crate::settings::Settings;

/// The longest that a turn sleeps or catches up, so that a signal or a scrape is soon answered.
const LONGEST_TURN: Duration = Duration::from_millis(50);

pub struct Driver<'a> {
    settings: &'a Settings,
    clock: Clock,
    servers: Vec<Server<'a>>,
    requests: FxHashMap<u64, InFlight>,
    next_id: u64,
    prefixes: Prefixes<'a>,
    publishers: Option<Publishers>,
    recorder: Option<Recorder<'a>>,
    lag: &'a Lag,
    served: Served,
}

/// What stands behind one port.
struct Server<'a> {
    cluster: Cluster<'static>,
    metrics: Metrics<'a>,
}

/// A request that has yet to end.
pub struct InFlight {
    job: u64,
    server: usize,
    /// Its place among the job's choices.
    index: u32,
    updates: UnboundedSender<Update>,
    pub choice: Choice,
    pub sender: Sender,
    pub arrival: Nanos,
    pub previous_turn: Option<u64>,
    /// Known once it is admitted.
    pub engine: Option<u32>,
    pub generated: u32,
    pub last_token: Nanos,
}

impl<'a> Driver<'a> {
    pub fn new(
        settings: &'a Settings,
        clock: Clock,
        publishers: Option<Publishers>,
        lag: &'a Lag,
    ) -> Result<Self> {
        let server = |_| {
            let cluster = settings.fleet.cluster(Detail::Server);
            Server { metrics: Metrics::new(settings, cluster.engines()), cluster }
        };
        let recorder = settings.record.as_ref().map(|it| Recorder::create(it, &settings.adapters));
        Ok(Self {
            settings,
            clock,
            servers: (0..settings.servers).map(server).collect(),
            requests: FxHashMap::default(),
            next_id: 0,
            prefixes: Prefixes::new(&settings.tokenizer),
            publishers,
            recorder: recorder.transpose()?,
            lag,
            served: Served::default(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// Waits for a command or an event, and does all that is due.
    pub fn turn(&mut self, inbox: &Receiver<Command>) -> Result<()> {
        let next = self.servers.iter().filter_map(|it| it.cluster.next_event()).min();
        let wait = next.map(|it| self.clock.instant(it).saturating_duration_since(Instant::now()));
        let first = inbox.recv_timeout(wait.map_or(LONGEST_TURN, |it| it.min(LONGEST_TURN))).ok();
        let end = Instant::now() + LONGEST_TURN;
        // All are taken out first, or a steady stream of them would keep the tokens back.
        for command in Vec::from_iter(first.into_iter().chain(inbox.try_iter())) {
            match command {
                Command::Submit(job) => self.submit(job, end)?,
                Command::Abort(job) => self.abort(job, end)?,
                Command::Scrape(server, answer) => _ = answer.send(self.scrape(server, end)?),
            }
        }
        let now = self.clock.now();
        (0..self.servers.len()).try_for_each(|server| self.catch_up(server, now, end).map(drop))?;
        if self.prefixes.needs_sweep() {
            let cached = self.servers.iter().flat_map(|it| it.cluster.cached_origins());
            self.prefixes.sweep(cached.chain(self.requests.keys().copied()));
        }
        Ok(())
    }

    /// Gives up the requests under way, and writes what was recorded.
    pub fn finish(mut self) -> Result<Served> {
        for id in BTreeSet::from_iter(self.requests.keys().copied()) {
            self.end(id, Some(Dropped::Aborted))?;
        }
        self.recorder.map_or(Ok(()), Recorder::commit).map(|()| self.served)
    }

    /// Takes a server's events up to `time`, but no more once the turn has reached its `end`.
    /// Returns how far it came.
    fn catch_up(&mut self, server: usize, time: Nanos, end: Instant) -> Result<Nanos> {
        while let Some(next) = self.servers[server].cluster.next_event().filter(|&it| it <= time) {
            self.servers[server].cluster.advance_to(next)?;
            self.hand_over(server)?;
            if Instant::now() >= end {
                return Ok(next);
            }
        }
        self.servers[server].cluster.advance_to(time).map(|()| time)
    }

    fn submit(&mut self, job: Job, end: Instant) -> Result<()> {
        let Job { number, server, choices, sender, updates, .. } = job;
        let arrival = self.catch_up(server, self.clock.simulated(job.arrival), end)?;
        for (index, choice) in (0..).zip(choices) {
            let id = self.next_id;
            self.next_id += 1;
            let shared = self.prefixes.insert(id, &choice, sender);
            let (previous_turn, updates) = (shared.previous_turn, updates.clone());
            let request = request(id, arrival, &choice, sender, shared);
            let (engine, generated, last_token) = Default::default();
            self.requests.insert(
                id,
                InFlight {
                    job: number,
                    server,
                    index,
                    updates,
                    choice,
                    sender,
                    arrival,
                    previous_turn,
                    engine,
                    generated,
                    last_token,
                },
            );
            self.servers[server].cluster.submit(request)?;
        }
        // A refusal comes first.
        self.hand_over(server)?;
        _ = updates.send(Update::Accepted);
        Ok(())
    }

    fn abort(&mut self, job: u64, end: Instant) -> Result<()> {
        let own = self.requests.iter().filter(|(_, it)| it.job == job);
        for (id, server) in BTreeSet::from_iter(own.map(|(&id, it)| (id, it.server))) {
            self.catch_up(server, self.clock.now(), end)?;
            self.servers[server].cluster.abort(id)?;
        }
        Ok(())
    }

    fn scrape(&mut self, server: usize, end: Instant) -> Result<Vec<MetricFamily>> {
        self.catch_up(server, self.clock.now(), end)?;
        let Server { cluster, metrics } = &mut self.servers[server];
        let requests = self.requests.values().filter(|it| it.server == server);
        let now = self.clock.unix_seconds(Instant::now());
        Ok([metrics.gather(cluster.engines(), requests, now), self.lag.collect()].concat())
    }

    fn hand_over(&mut self, server: usize) -> Result<()> {
        for (time, output) in Vec::from_iter(self.servers[server].cluster.outputs()) {
            let (metrics, due) = (&mut self.servers[server].metrics, self.clock.instant(time));
            match output {
                Output::Admitted { id, engine, cached_tokens } => {
                    let request = in_flight(&mut self.requests, id);
                    request.engine = Some(engine);
                    metrics.admitted(request, cached_tokens);
                }
                Output::Tokens { id, count, time } => {
                    let request = in_flight(&mut self.requests, id);
                    _ = request.updates.send(Update::Tokens { choice: request.index, count, due });
                    metrics.got_tokens(request, count, time);
                    (request.generated, request.last_token) = (request.generated + count, time);
                }
                Output::Preempted(id) => metrics.preempted(in_flight(&mut self.requests, id)),
                Output::Finished(outcome) => {
                    let request = in_flight(&mut self.requests, outcome.id);
                    let (choice, cached_tokens) = (request.index, outcome.cached_tokens);
                    _ = request.updates.send(Update::Finished { choice, cached_tokens, due });
                    metrics.finished(request, &outcome);
                    self.end(outcome.id, None)?;
                }
                Output::Dropped(Request { id, .. }, why) => {
                    metrics.dropped(in_flight(&mut self.requests, id), why);
                    self.end(id, Some(why))?;
                }
                Output::Cache(engine, event) => {
                    if let Some(publishers) = &mut self.publishers {
                        publishers.add(server, engine, &event, &self.prefixes, self.settings);
                    }
                }
                _ => {}
            }
        }
        if let Some(publishers) = &mut self.publishers {
            publishers.flush(server, self.clock.unix_seconds(Instant::now()));
        }
        Ok(())
    }

    fn end(&mut self, id: u64, dropped: Option<Dropped>) -> Result<()> {
        let request = self.requests.remove(&id).expect("a request ends once");
        let is_aborted = dropped == Some(Dropped::Aborted);
        dropped.into_iter().for_each(|why| _ = request.updates.send(Update::Dropped(why)));
        self.served.completed += u64::from(dropped.is_none());
        self.served.aborted += u64::from(is_aborted);
        self.served.output_tokens += u64::from(request.generated);
        let wanted = if is_aborted { request.generated } else { request.choice.reply.tokens };
        self.recorder.iter_mut().try_for_each(|it| it.add(id, &request, wanted))
    }
}

fn in_flight(requests: &mut FxHashMap<u64, InFlight>, id: u64) -> &mut InFlight {
    requests.get_mut(&id).expect("a request has outputs only until it ends")
}

/// The engine's view of a choice. An image is named after the request that first had its tokens.
fn request(id: u64, arrival: Nanos, choice: &Choice, sender: Sender, shared: Shared) -> Request {
    let origin =
        |position| shared.spans.iter().find(|it| position < it.end).map_or(id, |it| it.origin);
    let image = |(index, at): (u32, &Range<u32>)| Image {
        start: at.start,
        tokens: at.end - at.start,
        origin: origin(at.start),
        index,
    };
    Request {
        max_tokens: choice.max_tokens,
        priority: sender.priority,
        adapter: sender.adapter,
        images: (0..).zip(&choice.prompt.images).map(image).collect(),
        session: shared.session,
        shared: shared.spans,
        ..Request::new(id, arrival, choice.prompt.length(), choice.reply.tokens.max(1))
    }
}
