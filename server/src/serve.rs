//! Putting a server's process together.
//!
//! Each core is one thread, and the main thread accepts connections. Other threads write files,
//! and answer four-letter words and HTTP. Cores are not pinned, so that servers which share a
//! machine never pile onto the same CPU.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ringkeeper_storage::command::ShardId;
use ringkeeper_storage::state::epochs;

use crate::VERSION;
use crate::config::Config;
use crate::core::{Bus, Core, Failure, First, Waker};
use crate::io::acceptor::Acceptor;
use crate::io::clock::{self, Clock};
use crate::io::host::{self, LinuxHost};
use crate::io::linux::{Inbox, Linux};
use crate::io::workers::{self, Workers};
use crate::io::{Milestone, audit_file, directories, http, listen, takeover};
use crate::report::Inspector;
use crate::sequencer::Sequencer;
use crate::shard::{Shard, Start};
use crate::startup::{self, StartError};

/// Serves until a signal asks for a stop, or something fails.
pub fn serve(config: Config) -> Result<(), StartError> {
    let (clock, config) = (Clock::start(), Arc::new(config));
    let (files, locks) = directories::claim(&config)?;
    // Held until the process ends, which outlives this function: other threads may still write.
    std::mem::forget(locks);
    let listeners = listen::for_clients(&config)?;
    let quorum_port = config.ensemble.as_ref().map(listen::for_peers).transpose()?;
    let http_listeners = listen::for_http(&config.http)?;
    let (address, ports) = (listeners.describe()?, listeners.ports()?);
    // Only now, since a ZooKeeper that is still writing would have held the port.
    takeover::take_over(&config, &files).inspect_err(|_| directories::remove_if_empty(&files))?;
    let (acceptor, main) = Acceptor::new(listeners, &config)?;
    workers::keep_renewed(config.client_tls.as_ref(), "clients")?;
    let peer_tls = config.ensemble.as_ref().and_then(|ensemble| ensemble.tls.as_ref());
    workers::keep_renewed(peer_tls.map(|it| &it.tls), "members")?;
    let pollers = (0..config.cores).map(|_| Linux::new(clock));
    let (mut ios, inboxes): (Vec<_>, Vec<_>) = pollers.collect::<Result<_, _>>()?;
    let workers = Workers::start_all(&config, &files, inboxes[0].clone(), main.clone())?;
    let host = LinuxHost { clock, files: files.clone(), ports, backends: workers.backends() };
    ios[0].make_first(workers, quorum_port)?;

    let mut entropy = StdRng::from_entropy();
    let mut rng = fastrand::Rng::with_seed(entropy.r#gen());
    let opened = startup::open(&config, &files, clock::wall_ms(), &mut rng)?;
    std::thread::sleep(epochs::lead(opened.found.last_epoch(), clock::wall_ms()));
    host::stop_using_huge_pages()?;
    let (state, dir) = (&opened.found.state, config.data_dir.display());
    let (nodes, sessions) = (state.tree().totals().nodes, state.sessions().count());
    tracing::info!("Ringkeeper {VERSION}: {nodes} nodes and {sessions} sessions in {dir}");
    audit_file::record_server(&config, "serverStart", "success")?;
    let start = Start::new(state, &mut entropy);
    let sequencer = Sequencer::new(&config, opened, start.process, rng, clock.now());
    let mut first = Some(First::new(&config, sequencer, entropy));

    let bus =
        Bus::new(inboxes.iter().cloned().map(|it: Inbox| Box::new(move || it.wake()) as Waker));
    let inspector = Arc::new(Inspector::new(config.clone(), files, Box::new(host), bus.clone()));
    http::spawn(Arc::clone(&inspector), config.http.idle_timeout, http_listeners)?;
    let asked = Arc::clone(&bus);
    workers::spawn("admin", move || asked.answer_questions(&inspector))?;
    // No copy of the first tree may stay here, where it would keep every node's first version alive.
    for ((index, io), start) in ios.into_iter().enumerate().zip(vec![start; config.cores]) {
        let (config, bus, first, main) = (config.clone(), bus.clone(), first.take(), main.clone());
        workers::spawn(&format!("core-{index}"), move || {
            let shard = Shard::new(&config, ShardId(index as u16), start, StdRng::from_entropy());
            let mut core = Core::new(index, io, bus, shard, first);
            main.announce(Milestone::Failed(run(&mut core).to_string()));
        })?;
    }
    // zkServer.sh waits for these words.
    tracing::info!("listening for clients on {address}, with {} cores", config.cores);
    acceptor.run(&inboxes, || bus.begin_stop())?;
    audit_file::record_server(&config, "serverStop", "invoked")
}

fn run(core: &mut Core<Linux>) -> Failure {
    let mut timeout = Duration::ZERO;
    loop {
        match core.turn(timeout) {
            Ok(next) => timeout = next,
            Err(failure) => return failure,
        }
    }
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
