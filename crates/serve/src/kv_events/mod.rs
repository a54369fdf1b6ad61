//! The changes to each engine's prefix cache, in the form in which vLLM publishes them.

mod socket;

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};
use servesim_base::{Error, Result};
use servesim_engine::CacheEvent;
use servesim_files::excerpt;
use servesim_sim::ServerFacts;

use self::socket::{Endpoint, Socket};
use crate::frontend::Frontend;
use crate::prefixes::Prefixes;
use crate::settings::Settings;

const MEDIUM: &str = "GPU";

/// vLLM's `--kv-events-config`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    enable_kv_cache_events: Option<bool>,
    publisher: Option<String>,
    endpoint: Option<String>,
    replay_endpoint: Option<String>,
    #[serde(default)]
    topic: String,
    buffer_steps: Option<usize>,
    #[serde(rename = "hwm")]
    _hwm: Option<usize>,
    #[serde(rename = "max_queue_size")]
    _max_queue_size: Option<usize>,
}

pub struct KvEventsConfig {
    endpoint: Endpoint,
    replay_endpoint: Option<Endpoint>,
    topic: String,
    buffer_steps: usize,
    encoding: Encoding,
}

/// How an event is packed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Map,
    /// With its type first.
    Array,
}

impl KvEventsConfig {
    /// `None` unless it switches them on.
    pub fn parse(json: &str, frontend: &dyn Frontend, facts: &ServerFacts) -> Result<Option<Self>> {
        let written: Written = serde_json::from_str(json).map_err(|error| {
            Error::new(excerpt(&error.to_string())).fix(
                "give a JSON object with enable_kv_cache_events, endpoint, replay_endpoint, topic or buffer_steps",
            )
        })?;
        // vLLM is switched on by the one key, and SGLang by the other.
        let publisher = written.publisher.as_deref();
        let is_on = written.enable_kv_cache_events.unwrap_or(publisher == Some("zmq"));
        if !is_on || publisher == Some("null") {
            return Ok(None);
        }
        let encoding = frontend.kv_event_encoding(facts).ok_or_else(|| {
            Error::new(format!("{}'s own events are not emulated", facts.deployment.engine))
                .fix("use --engine vllm or sglang")
        })?;
        if !facts.is_plain {
            let error = Error::new("autoscaled or disaggregated replicas publish no events");
            return Err(error.fix("serve a fixed number of replicas"));
        }
        Ok(Some(Self {
            endpoint: written.endpoint.as_deref().unwrap_or("tcp://*:5557").parse()?,
            replay_endpoint: written.replay_endpoint.map(|it| it.parse()).transpose()?,
            topic: written.topic,
            buffer_steps: written.buffer_steps.unwrap_or(10_000),
            encoding,
        }))
    }
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Event {
    BlockStored {
        block_hashes: Vec<u64>,
        parent_block_hash: Option<u64>,
        token_ids: Vec<u32>,
        block_size: u32,
        lora_id: Option<u32>,
        medium: &'static str,
        lora_name: Option<String>,
    },
    BlockRemoved {
        block_hashes: Vec<u64>,
        medium: &'static str,
    },
}

pub struct Publishers {
    /// By server and engine, each with the events that it has yet to send.
    sockets: Vec<Vec<(Socket, Vec<Event>)>>,
    encoding: Encoding,
    /// Readers take hashes as names, which must not come again after a restart.
    hasher: RandomState,
}

impl Publishers {
    /// Those that were asked for, if any, for the servers on `ports`.
    pub async fn open(settings: &Settings, ports: &[u16]) -> Result<Option<Self>> {
        let Some(config) = &settings.kv_events else { return Ok(None) };
        let mut sockets = Vec::new();
        for (server, port) in (0..).zip(ports) {
            let (topic, mut own) = (config.topic.replace("{port}", &port.to_string()), Vec::new());
            for engine in 0..settings.engines() {
                let place = [server * settings.engines() + engine, engine];
                let socket = Socket::open(config, &settings.host, place, topic.clone()).await;
                own.push((socket.map_err(|error| error.at("--kv-events-config"))?, Vec::new()));
            }
            sockets.push(own);
        }
        Ok(Some(Self { sockets, encoding: config.encoding, hasher: RandomState::new() }))
    }

    pub fn add(
        &mut self,
        server: usize,
        engine: u32,
        event: &CacheEvent,
        prefixes: &Prefixes<'_>,
        settings: &Settings,
    ) {
        let (CacheEvent { origin, blocks, .. }, config) = (event, &settings.facts.scheduler);
        let (hash, size) =
            (|origin: u64, block: u32| self.hasher.hash_one((origin, block)), config.kv.block_size);
        let block_hashes = blocks.clone().map(|block| hash(*origin, block)).collect();
        let event = if event.is_stored {
            // A block is named after the request that first had the last token of its key.
            let parent = |block: u32| {
                let last = (block + 1) * size + config.key_lookahead() - 1;
                Some(hash(prefixes.token(*origin, last)?.0, block))
            };
            let token = |position| prefixes.token(*origin, position).map_or(0, |it| it.1);
            let adapter = prefixes.adapter(*origin);
            Event::BlockStored {
                block_hashes,
                parent_block_hash: blocks.start.checked_sub(1).and_then(parent),
                token_ids: (blocks.start * size..blocks.end * size).map(token).collect(),
                block_size: size,
                lora_id: adapter.map(|index| u32::from(index) + 1),
                medium: MEDIUM,
                lora_name: adapter.map(|index| settings.adapters[usize::from(index)].clone()),
            }
        } else {
            Event::BlockRemoved { block_hashes, medium: MEDIUM }
        };
        self.sockets[server][engine as usize].1.push(event);
    }

    /// Sends a batch from each of a server's engines that has events.
    pub fn flush(&mut self, server: usize, unix_seconds: f64) {
        let sockets = self.sockets[server].iter_mut().enumerate();
        for (rank, (socket, events)) in sockets.filter(|(_, it)| !it.1.is_empty()) {
            let batch = (unix_seconds, std::mem::take(events), rank);
            let packed = match self.encoding {
                Encoding::Map => rmp_serde::to_vec_named(&batch),
                Encoding::Array => rmp_serde::to_vec(&batch),
            };
            socket.publish(packed.expect("numbers and text can be packed"));
        }
    }
}
