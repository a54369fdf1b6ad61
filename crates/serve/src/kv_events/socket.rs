//! One engine's ZMQ sockets: PUB for its batches of events, and ROUTER to send missed ones again.

use std::collections::VecDeque;
use std::str::FromStr;

use axum::body::Bytes;
use futures_util::StreamExt;
use servesim_base::{Error, Result};
use servesim_files::excerpt;
use tokio::sync::mpsc;
use zeromq::{
    PubSocket, RouterSocket, Socket as _, SocketEvent, SocketOptions, SocketRecv, SocketSend,
    ZmqMessage,
};

use super::KvEventsConfig;

/// Further batches are dropped, which a reader sees as a gap in their numbers.
const MOST_QUEUED: usize = 10_000;
const END_OF_REPLAY: u64 = u64::MAX;

#[derive(Debug, Clone)]
pub struct Endpoint {
    /// `None` is `*`.
    host: Option<String>,
    port: u16,
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.strip_prefix("tcp://").and_then(|it| it.rsplit_once(':'));
        let endpoint = parts.and_then(|(host, port)| {
            let host = Some(host.to_owned()).filter(|_| !["*", "[::]"].contains(&host));
            Some(Self { host, port: port.parse().ok().filter(|&port| port > 0)? })
        });
        endpoint.ok_or_else(|| {
            Error::new(format!("`{}` is not a TCP endpoint", excerpt(text)))
                .fix("write tcp://*:5557 to listen, or tcp://HOST:5557 to connect")
        })
    }
}

impl Endpoint {
    /// `*` is the server's own host, so that events go no further than its answers.
    fn address(&self, own_host: &str, offset: u32) -> String {
        let own =
            if own_host.contains(':') { format!("[{own_host}]") } else { own_host.to_owned() };
        format!("tcp://{}:{}", self.host.as_ref().unwrap_or(&own), u32::from(self.port) + offset)
    }
}

pub struct Socket {
    queue: mpsc::Sender<(u64, Bytes)>,
    sent: u64,
}

impl Socket {
    /// Its `place` is that among the engines of all servers, then that among its own server's.
    pub async fn open(
        config: &KvEventsConfig,
        host: &str,
        place: [u32; 2],
        topic: String,
    ) -> Result<Self> {
        let mut options = SocketOptions::default();
        options.no_connect_timeout();
        let mut publisher = PubSocket::with_options(options);
        // As in vLLM, it connects to a named host. All servers then go to the same ports.
        let peer = config.endpoint.host.as_ref().map(|_| config.endpoint.address(host, place[1]));
        if peer.is_none() {
            bind(&mut publisher, config.endpoint.address(host, place[0])).await?;
        }
        let mut replayer = RouterSocket::new();
        let mut kept = 0;
        if let Some(endpoint) = &config.replay_endpoint {
            bind(&mut replayer, endpoint.address(host, place[0])).await?;
            kept = config.buffer_steps;
        }
        let (queue, batches) = mpsc::channel(MOST_QUEUED);
        let task = Task { publisher, replayer, topic: topic.into(), latest: VecDeque::new(), kept };
        tokio::spawn(task.run(peer, batches));
        Ok(Self { queue, sent: 0 })
    }

    pub fn publish(&mut self, batch: Vec<u8>) {
        _ = self.queue.try_send((self.sent, batch.into()));
        self.sent += 1;
    }
}

async fn bind(socket: &mut impl zeromq::Socket, address: String) -> Result<()> {
    socket.bind(&address).await.map(drop).map_err(|error| {
        Error::new(format!("cannot listen on {address}: {error}"))
            .fix("choose an endpoint with a free port for each engine")
    })
}

struct Task {
    publisher: PubSocket,
    replayer: RouterSocket,
    topic: Bytes,
    latest: VecDeque<(u64, Bytes)>,
    /// How many of them.
    kept: usize,
}

impl Task {
    /// Like ZMQ, it drops what it cannot send.
    async fn run(mut self, peer: Option<String>, mut batches: mpsc::Receiver<(u64, Bytes)>) {
        let mut changes = self.publisher.monitor();
        if let Some(peer) = &peer {
            _ = self.publisher.connect(peer).await;
        }
        loop {
            tokio::select! {
                Some(change) = changes.next() => {
                    // The subscriber may come back.
                    if let (SocketEvent::Disconnected(_), Some(peer)) = (change, &peer) {
                        _ = self.publisher.connect(peer).await;
                    }
                }
                batch = batches.recv() => {
                    let Some(batch) = batch else { return };
                    _ = self.publisher.send(message(self.topic.clone(), &batch)).await;
                    self.latest.push_back(batch);
                    self.latest.drain(..self.latest.len().saturating_sub(self.kept));
                }
                Ok(request) = self.replayer.recv(), if self.kept > 0 => self.replay(request).await,
            }
        }
    }

    async fn replay(&mut self, request: ZmqMessage) {
        let [client, _, first] = &request.into_vec()[..] else { return };
        let Ok(first) = first[..].try_into().map(u64::from_be_bytes) else { return };
        let batches = self.latest.iter().filter(|it| it.0 >= first);
        let end = message(Bytes::new(), &(END_OF_REPLAY, Bytes::new()));
        for mut message in batches.map(|it| message(self.topic.clone(), it)).chain([end]) {
            message.push_front(Bytes::new());
            message.push_front(client.clone());
            _ = self.replayer.send(message).await;
        }
    }
}

fn message(topic: Bytes, (number, batch): &(u64, Bytes)) -> ZmqMessage {
    let mut message = ZmqMessage::from(topic);
    message.push_back(number.to_be_bytes().to_vec().into());
    message.push_back(batch.clone());
    message
}
