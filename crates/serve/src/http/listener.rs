//! Ports and connections: their limits, and their end.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use servesim_base::{Error, Result};
use servesim_files::excerpt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::{Server, routes};
use crate::clock::Clock;
use crate::job::Command;
use crate::lag::Lag;
use crate::settings::Settings;

/// Longer than clients keep idle connections, so that none is closed just as it is used again.
const IDLE: Duration = Duration::from_secs(120);
/// Connections beyond the limit that may wait for their refusal, and for how long.
const MOST_REFUSED: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// How long to wait when the process has run out of files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const BACKLOG: u32 = 4096;

pub struct Http {
    pub urls: Vec<String>,
    listeners: Vec<TcpListener>,
    stop: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

/// Room for connections that are served, and for those that are told that there is none.
#[derive(Clone)]
struct Slots {
    served: Arc<Semaphore>,
    refused: Arc<Semaphore>,
}

impl Http {
    pub fn bind(settings: &Settings) -> Result<Self> {
        // The usual soft limit of 1,024 files is below that on connections.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let address =
            (&*settings.host, 0).to_socket_addrs().ok().and_then(Iterator::min).ok_or_else(
                || {
                    Error::new(format!("`{}` is not an address", excerpt(&settings.host)))
                        .at("--host")
                        .fix("give one of this machine's, such as 127.0.0.1")
                },
            )?;
        let (mut urls, mut listeners) = (Vec::new(), Vec::new());
        for offset in 0..settings.servers as u16 {
            let port = if settings.port == 0 { 0 } else { settings.port + offset };
            let address = SocketAddr::new(address.ip(), port);
            let (listener, bound) = listen(address).map_err(|error| {
                Error::new(format!("cannot listen on {address}: {error}"))
                    .fix("choose another --port or --host; port 0 is any free one")
            })?;
            urls.push(format!("http://{bound}"));
            listeners.push(listener);
        }
        Ok(Self { urls, listeners, stop: watch::Sender::new(false), tasks: JoinSet::new() })
    }

    pub fn ports(&self) -> Vec<u16> {
        self.listeners.iter().flat_map(TcpListener::local_addr).map(|it| it.port()).collect()
    }

    pub fn start(
        &mut self,
        settings: &Arc<Settings>,
        clock: Clock,
        commands: &mpsc::Sender<Command>,
        lag: &Lag,
    ) {
        let [served, refused] =
            [settings.max_connections as usize, MOST_REFUSED].map(Semaphore::new).map(Arc::new);
        let (slots, jobs) = (Slots { served, refused }, Arc::default());
        for (index, listener) in self.listeners.drain(..).enumerate() {
            let (settings, commands, lag, jobs) =
                (settings.clone(), commands.clone(), lag.clone(), Arc::clone(&jobs));
            let server = Arc::new(Server { index, settings, clock, commands, lag, jobs });
            let routers = [routes::all(&server), routes::full(&server)];
            self.tasks.spawn(accept(listener, routers, slots.clone(), self.stop.subscribe()));
        }
    }

    /// Closes the ports, and each connection once its answer is complete.
    pub fn stop_accepting(&self) {
        self.stop.send_replace(true);
    }

    /// Gives the last answers some time to leave. Returns the URLs.
    pub async fn close(self, patience: Duration) -> Vec<String> {
        self.stop_accepting();
        _ = tokio::time::timeout(patience, self.tasks.join_all()).await;
        self.urls
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

async fn accept(
    listener: TcpListener,
    [usual, full]: [Router; 2],
    slots: Slots,
    mut stop: watch::Receiver<bool>,
) {
    let connections = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let served = slots.served.clone().try_acquire_owned();
        let has_room = served.is_ok();
        let Ok(slot) = served.or_else(|_| slots.refused.clone().try_acquire_owned()) else {
            continue;
        };
        // Or a token would wait for the one before it to be acknowledged.
        _ = stream.set_nodelay(true);
        let (router, patience) = if has_room { (&usual, IDLE) } else { (&full, REFUSAL_TIME) };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .keep_alive(has_room)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        let connection = connections.watch(connection);
        tokio::spawn(async move {
            _ = connection.await;
            drop(slot);
        });
    }
    drop(listener);
    connections.shutdown().await;
}
