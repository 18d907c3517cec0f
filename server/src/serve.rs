//! Putting a server's process together.
//!
//! Each core is one thread. Other threads accept connections, write files, and answer four-letter
//! words and HTTP. Cores are not pinned, so that servers which share a machine never pile onto the
//! same CPU.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ringkeeper_storage::command::ShardId;
use ringkeeper_storage::state::epochs;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::{Config, Sasl};
use crate::core::{Bus, Core, First, Waker};
use crate::io::acceptor::{self, Acceptor};
use crate::io::host::{self, LinuxHost};
use crate::io::linux::{Inbox, Linux};
use crate::io::workers::{self, Workers};
use crate::io::{Milestone, audit_file, clock, directories, http, listen, systemd};
use crate::report::Inspector;
use crate::report::admin::ClientPorts;
use crate::sequencer::Sequencer;
use crate::shard::{Shard, Start};
use crate::startup::{StartError, Startup};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const KERBEROS_THREADS: usize = 2;

/// What other threads tell the main one.
type Milestones = Receiver<Result<Milestone, StartError>>;

/// Serves until a signal asks for a stop, or something fails.
pub fn serve(config: Config) -> Result<(), StartError> {
    let (_start_of_uptime, config) = (clock::now(), Arc::new(config));
    let (files, locks) = directories::claim(&config)?;
    // Held until the process ends, which outlives this function: other threads may still write.
    std::mem::forget(locks);
    let listeners = listen::for_clients(&config)?;
    let quorum_port = config.ensemble.as_ref().map(listen::for_peers).transpose()?;
    let http_listeners = listen::for_http(&config.http)?;
    let [plain, secure] = listeners.each_ref().map(|it| it.as_ref()?.local_addr().ok());
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    workers::keep_renewed(config.client_tls.as_ref(), "clients")?;
    let peer_tls = config.ensemble.as_ref().and_then(|ensemble| ensemble.tls.as_ref());
    workers::keep_renewed(peer_tls.map(|it| &it.tls), "members")?;
    let mut ios = (0..config.cores).map(|_| Linux::new()).collect::<Result<Vec<_>, _>>()?;
    let inboxes: Vec<_> = ios.iter().map(|io| io.inbox.clone()).collect();
    let acceptor = Acceptor::new(config.clone(), inboxes.clone());
    let (main, milestones) = bounded(config.cores + 8);
    let workers = Workers::new(&config, &files, &ios[0], main.clone())?;
    let uses_io_uring = ios[0].workers.insert(workers).uses_io_uring;

    ios[0].inboxes = inboxes.clone();

    let mut entropy = StdRng::from_entropy();
    let startup = Startup { config: &config, files: &files, wall_ms: clock::wall_ms(), rng: rng() };
    // Only now, since a ZooKeeper that is still writing would have held the ports.
    let began_at = clock::now();
    host::allow_huge_pages(!config.memory.is_tight() && directories::has_large_snapshot(&config))?;
    let opened = startup.open().inspect_err(|_| directories::remove_if_empty(&files))?;
    let (load_time, replayed) = (clock::now() - began_at, opened.found.backlog.changes);
    std::thread::sleep(epochs::lead(opened.found.last_epoch(), clock::wall_ms()));
    host::allow_huge_pages(false)?;
    crate::allocator::keep_free_pages();
    let (state, dir) = (&opened.found.state, config.data_dir.display());
    let (nodes, sessions) = (state.tree().totals().nodes, state.sessions().count());
    tracing::info!("Ringkeeper {}: {nodes} nodes and {sessions} sessions in {dir}", crate::VERSION);
    audit_file::record_server(&config, "serverStart", "success")?;
    let start = Start::new(state, &mut entropy);
    let board = start.board.clone();
    let sequencer = Sequencer::new(&config, opened, start.process, board, rng(), clock::now());
    let mut first = Some(First::new(&config, sequencer, entropy));

    let bus = Bus::new(
        inboxes.iter().cloned().map(|it: Inbox| Box::new(move || it.wake()) as Waker),
        config.first_cores(),
    );
    let inspector = Arc::new(Inspector {
        config: config.clone(),
        files,
        ports: ClientPorts { plain, secure },
        uses_io_uring,
        host: &LinuxHost,
        cores: bus.clone(),
        board: start.board.clone(),
        trace_mask: Inspector::DEFAULT_TRACE_MASK.into(),
        rejected_connections: acceptor.rejected.clone(),
        load_time,
        replayed,
    });
    http::spawn(Arc::clone(&inspector), http_listeners)?;
    let stewarded = (Arc::clone(&inspector), Arc::clone(&bus), Arc::clone(&acceptor));
    workers::spawn("steward", move || {
        crate::steward::run(&stewarded.0, &stewarded.1, &stewarded.2)
    })?;
    let (asked, reported) = (Arc::clone(&bus), Arc::clone(&inspector));
    workers::spawn("admin", move || asked.answer_questions(&inspector))?;
    if let Some(Sasl::Kerberos(..)) = config.clients.auth.sasl {
        for bus in vec![Arc::clone(&bus); KERBEROS_THREADS] {
            workers::spawn("kerberos", move || bus.take_logins())?;
        }
    }
    // No copy of the first tree may stay here, where it would keep every node's first version alive.
    for ((index, io), start) in ios.into_iter().enumerate().zip(vec![start; config.cores]) {
        let (config, bus, first, main) = (config.clone(), bus.clone(), first.take(), main.clone());
        workers::spawn(&format!("core-{index}"), move || {
            let shard = Shard::new(&config, ShardId(index as u16), start, StdRng::from_entropy());
            let mut core = Core::new(io, bus, shard, first);
            let _main_has_left = main.send(Err(StartError::Failed(core.run().to_string())));
        })?;
    }
    workers::spawn("signals", move || {
        signals.forever().take(1).for_each(|_| _ = main.send(Ok(Milestone::AskedToStop)))
    })?;
    quorum_port.map_or(Ok(()), |port| acceptor::accept_peers(port, inboxes[0].clone()))?;
    let places = [plain.map(|it| it.to_string()), secure.map(|it| format!("{it} (TLS)"))];
    let places = Vec::from_iter(places.into_iter().flatten()).join(" and ");
    // zkServer.sh waits for these words.
    tracing::info!("listening for clients on {places}, with up to {} cores", config.cores);
    // A standalone server needs only a moment to serve, so its first clients wait in the backlog.
    let next = || milestones.recv().expect("the cores hold senders");
    if config.ensemble.is_some() || next()? == Milestone::Serving {
        for (listener, allows_plain) in listeners.iter().zip([true, false]) {
            let listener = listener.as_ref().map(TcpListener::try_clone).transpose()?;
            listener.map_or(Ok(()), |it| Arc::clone(&acceptor).open(it, allows_plain))?;
        }
        if systemd::is_listening() {
            workers::spawn("systemd", move || systemd::report_start(&reported))?;
        }
        while next()? != Milestone::AskedToStop {}
    }
    listeners.iter().flatten().for_each(listen::close);
    bus.begin_stop();
    await_stop(&milestones)?;
    audit_file::record_server(&config, "serverStop", "invoked")
}

/// `fastrand` would seed itself from the time, which two members can share.
fn rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(StdRng::from_entropy().r#gen())
}

fn await_stop(milestones: &Milestones) -> Result<(), StartError> {
    let late =
        |_| StartError::Failed("the log was not closed in 10 s; is the disk stalled?".into());
    while milestones.recv_timeout(STOP_TIMEOUT).map_err(late)?? != Milestone::Stopped {}
    tracing::info!("stopped");
    Ok(())
}

/// Carries out `--seed-new-cluster`.
pub fn seed(config: &Config) -> Result<(), StartError> {
    let (files, _locks) = directories::claim(config)?;
    let cluster =
        Startup { config, files: &files, wall_ms: clock::wall_ms(), rng: rng() }.seed()?;
    tracing::info!(
        "{} now seeds cluster {cluster}; start this server, then start the others with empty data directories",
        config.data_dir.display()
    );
    Ok(())
}
