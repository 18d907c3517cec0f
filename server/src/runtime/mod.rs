//! Threads, sockets, the disk and the clock: the thin loops round the logic.
//!
//! Each core is one thread with one shard, and the first also holds the sequencer. The main
//! thread accepts connections. Plain threads write snapshots and answer four-letter words and HTTP.

mod acceptor;
mod admin;
mod audit_log;
mod backlog;
mod clock;
mod core;
mod directories;
mod executor;
mod http;
mod hub;
mod leader_core;
mod link;
mod listen;
mod peers;
mod preamble;
mod ring;
mod sockets;
mod takeover;
mod targets;
mod transport;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ringkeeper_storage::state::epochs;

use crate::VERSION;
use crate::config::Config;
use crate::sequencer::Sequencer;
use crate::shard::{Seed, Shard};
use crate::startup::{self, StartError};
use acceptor::Acceptor;
pub(crate) use admin::Inspector;
use clock::Clock;
use core::Core;
use hub::{Event, Hub};
use leader_core::LeaderCore;
use ring::LogRing;

/// Serves until a signal asks for a stop, or something fails.
pub fn serve(config: Config) -> Result<(), StartError> {
    let (clock, config) = (Clock::start(), Arc::new(config));
    let ring = LogRing::new().map_err(StartError::NoIoUring)?;
    let (files, locks) = directories::claim(&config)?;
    // Held until the process ends, which outlives this function: other threads may still write.
    std::mem::forget(locks);
    let listeners = listen::for_clients(&config)?;
    let peer_listener = config.ensemble.as_ref().map(listen::for_peers).transpose()?;
    let http_listeners = listen::for_http(&config.http)?;
    let (address, ports) = (listeners.describe()?, listeners.ports()?);
    // Only now, since a ZooKeeper that is still writing would have held the port.
    takeover::take_over(&config, &files).inspect_err(|_| directories::remove_if_empty(&files))?;
    let (acceptor, events) = Acceptor::new(listeners, &config)?;
    transport::keep_renewed(config.client_tls.as_ref(), "clients")?;
    let peer_tls = config.ensemble.as_ref().and_then(|ensemble| ensemble.tls.as_ref());
    transport::keep_renewed(peer_tls.map(|it| &it.tls), "members")?;

    let mut entropy = StdRng::from_entropy();
    let mut rng = fastrand::Rng::with_seed(entropy.r#gen());
    let opened = startup::open(&config, &files, clock::wall_ms(), &mut rng)?;
    std::thread::sleep(epochs::lead(opened.found.last_epoch(), clock::wall_ms()));
    // Huge pages make loading a tree faster. While serving, each can stall a core for a compaction,
    // and they turn sparsely used buffers into some 40 MiB of resident memory.
    rustix::thread::disable_transparent_huge_pages(true).map_err(std::io::Error::from)?;
    let state = &opened.found.state;
    let (nodes, sessions) = (state.tree().totals().nodes, state.sessions().count());
    tracing::info!(
        "Ringkeeper {VERSION}: {nodes} nodes and {sessions} sessions in {}",
        config.data_dir.display()
    );
    audit_log::record_server(&config, "serverStart", "success")?;
    let seed = Seed::new(state.tree().clone(), state.zxid(), &mut entropy);
    let sequencer = Sequencer::new(&config, opened, seed.process, rng, clock.now());

    let (hub, polls, questions) = Hub::new(config.cores, events)?;
    let inspector = Inspector::new(&config, &hub, files.clone(), clock, ports);
    let mut leader = Some(LeaderCore::new(sequencer, ring, files, peer_listener, &config, &hub)?);
    admin::spawn(Arc::clone(&inspector), questions)?;
    http::spawn(inspector, http_listeners)?;
    let (started, outcomes) = crossbeam_channel::bounded(config.cores);
    for (index, poll) in polls.into_iter().enumerate() {
        let (config, hub, seed, leader) =
            (Arc::clone(&config), Arc::clone(&hub), seed.clone(), leader.take());
        let report_to = Arc::clone(&hub);
        let build = move || {
            let shard = Shard::new(&config, index as u16, seed, StdRng::from_entropy());
            Core::new(index, shard, leader, poll, hub, clock)
        };
        executor::spawn(index, started.clone(), build, move |why| {
            report_to.notify(Event::Failed(why))
        })?;
    }
    // This copy of the tree would keep every node's first version alive.
    drop(seed);
    outcomes
        .iter()
        .take(config.cores)
        .try_for_each(|outcome| outcome.map_err(StartError::NoExecutor))?;
    // zkServer.sh waits for these words.
    tracing::info!("listening for clients on {address}, with {} cores", config.cores);
    acceptor.run(&hub)?;
    audit_log::record_server(&config, "serverStop", "invoked")
}

/// Carries out `--seed-new-cluster`.
pub fn seed(config: &Config) -> Result<(), StartError> {
    let (files, _locks) = directories::claim(config)?;
    let mut rng = fastrand::Rng::with_seed(StdRng::from_entropy().r#gen());
    let cluster = startup::seed(config, &files, clock::wall_ms(), &mut rng)?;
    tracing::info!(
        "{} now seeds cluster {cluster}; start this server, then start the others with empty data directories",
        config.data_dir.display()
    );
    Ok(())
}
