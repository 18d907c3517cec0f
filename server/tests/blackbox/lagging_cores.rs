//! A core that needs longer for each change than the writers on another core do.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Server, Setup, op};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Acl, OpCode, Request, Write};

use crate::support::setup;

const TIMEOUT: Duration = Duration::from_secs(4);
const WATCHERS: usize = 300;
const PIPELINED: usize = 500;

fn two_cores() -> Setup {
    setup().set("cores", 2)
}

fn add_watch(path: &str, is_recursive: bool) -> Request<'static> {
    Request::AddWatch { path: op::text(path), mode: is_recursive.into() }
}

/// Connections go to the core with the fewest, so they are made in pairs.
struct Scene<'a> {
    server: &'a Server,
    idle: Vec<Client>,
}

impl Scene<'_> {
    fn on_second_core(&mut self, timeout: Duration) -> Client {
        self.idle.push(self.server.client());
        Client::with_timeout(self.server.address(), timeout).unwrap()
    }

    /// Makes each write to `/a/a` dear for the second core. Its watchers may not read it, so they
    /// get no events that they would have to take.
    fn crowd_second_core(&mut self) {
        let mut watchers = Vec::from_iter((0..WATCHERS).map(|_| self.on_second_core(TIMEOUT * 30)));
        let mut unreadable = op::create("/a/a", b"");
        if let Request::Write(Write::Create(create)) = &mut unreadable {
            create.acl = Some(vec![Acl::new(perms::WRITE, "world", "anyone")]);
        }
        watchers[0].all_ok(&[op::create("/a", b""), unreadable, op::create("/count", b"")]);
        watchers[0].ok(&add_watch("/elsewhere", true));
        for watcher in &mut watchers {
            watcher.all_ok(&[op::read(OpCode::GetChildren, "/a", true), add_watch("/a/a", false)]);
        }
        self.idle.extend(watchers);
    }
}

/// Stops the writers, also when a check fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn assert_only_the_silent_expire(server: &Server) {
    let mut scene = Scene { server, idle: Vec::new() };
    scene.crowd_second_core();
    let mut reader = scene.on_second_core(TIMEOUT * 30);
    let [mut holder, mut silent] = [(); 2].map(|()| scene.on_second_core(TIMEOUT));
    holder.ok(&op::ephemeral("/held"));
    silent.ok(&op::ephemeral("/abandoned"));
    let (is_over, acknowledged) = (&AtomicBool::new(false), &AtomicI32::new(0));
    thread::scope(|scope| {
        let _stop = Stop(is_over);
        for mut writer in scene.idle.drain(..4) {
            scope.spawn(move || {
                let writes = vec![op::set("/a/a", b""); PIPELINED];
                while !is_over.load(Ordering::Relaxed) {
                    writer.all_ok(&writes);
                    let version = writer.ok(&op::set("/count", b"")).stat().version;
                    acknowledged.fetch_max(version, Ordering::SeqCst);
                }
            });
        }
        let reading = scope.spawn(move || {
            let started = Instant::now();
            while started.elapsed() < TIMEOUT * 3 / 2
                || reader.error(&op::exists("/abandoned")).is_none()
                    && !is_over.load(Ordering::Relaxed)
            {
                let least = acknowledged.load(Ordering::SeqCst);
                assert!(reader.ok(&op::get("/count")).stat().version >= least, "a stale read");
                assert!(started.elapsed() < TIMEOUT * 10, "the silent session never expired");
                thread::sleep(Duration::from_millis(10));
            }
        });
        // Real clients give up after this long.
        holder.connection.set_timeout(TIMEOUT * 2 / 3);
        while !reading.is_finished() {
            holder.ok(&Request::Ping);
            thread::sleep(TIMEOUT / 10);
        }
        holder.ok(&Request::Ping);
    });
}

#[test]
fn a_lagging_core_hears_pings_reads_nothing_stale_and_lets_the_silent_expire() {
    assert_only_the_silent_expire(&two_cores().standalone());
}

#[test]
fn so_does_one_on_a_leader_and_one_on_a_follower() {
    for is_leader in [true, false] {
        let ensemble = two_cores().set("electionTimeoutMs", 1000).ensemble(3);
        let leader = ensemble.leader();
        let member = if is_leader { leader } else { ensemble.others(leader)[0] };
        assert_only_the_silent_expire(&ensemble[member]);
    }
}

#[test]
fn a_transaction_with_many_events_is_followed_in_steps_and_none_is_lost() {
    const CHANGES: usize = 150;
    let server = setup().standalone();
    let mut clients = Vec::from_iter((0..100).map(|_| server.client()));
    clients[0].ok(&op::create("/a", b""));
    clients.iter_mut().for_each(|client| drop(client.ok(&add_watch("/", true))));
    let multi = op::multi(vec![op::set("/a", b""); CHANGES]);
    let replies = clients[0].all_ok(&[multi.clone(), op::get("/a"), multi, op::get("/a")]);
    assert_eq!([1, 3].map(|at| replies[at].stat().version as usize), [CHANGES, CHANGES * 2]);
    let expected = [0, 2].map(|at| [replies[at].header.zxid; CHANGES]).concat();
    for client in &mut clients {
        client.ok(&Request::Ping);
        assert_eq!(Vec::from_iter(client.events.iter().map(|event| event.zxid)), expected);
    }
}
