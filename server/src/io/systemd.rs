//! Telling systemd when a start is complete, so that a rolling restart waits for each member.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use ringkeeper_storage::membership::Member;
use sd_notify::NotifyState;

use crate::config::Ensemble;
use crate::report::Inspector;

const POLL: Duration = Duration::from_millis(50);
/// How often a member that is not ready looks whether the others run at all.
const PATIENCE: Duration = Duration::from_secs(2);
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

pub fn is_listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Reports readiness once `/started` would pass. A member that waits for servers which are not
/// running is ready too, or starting a whole ensemble one host at a time would never end.
pub fn report_start(server: &Inspector) {
    let (mut looked_at, mut is_reported) = (Instant::now(), false);
    loop {
        let status = server.status();
        if status.has_started() {
            return notify("Started", true);
        }
        if looked_at.elapsed() > PATIENCE {
            let ensemble = server.config.ensemble.as_ref();
            is_reported = is_reported
                || ensemble.is_some_and(|it| lacks_peers(it, !status.membership.voters.is_empty()));
            let why = status.why_not_ready.unwrap_or_default();
            notify(&format!("Not serving: {why}"), is_reported);
            looked_at = Instant::now();
        }
        std::thread::sleep(if is_reported { PATIENCE } else { POLL });
    }
}

fn notify(status: &str, is_ready: bool) {
    let ready = is_ready.then_some(NotifyState::Ready);
    let states = Vec::from_iter([NotifyState::Status(status)].into_iter().chain(ready));
    if let Err(error) = sd_notify::notify(&states) {
        tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
}

/// The very first start needs every voter, and any other a majority.
fn lacks_peers(ensemble: &Ensemble, is_founded: bool) -> bool {
    let voters = Vec::from_iter(ensemble.members.iter().filter(|it| !it.is_observer));
    let down = voters.iter().filter(|it| it.id != ensemble.me && is_down(it)).count();
    if is_founded { voters.len() - down <= voters.len() / 2 } else { down > 0 }
}

/// A name that does not resolve is more likely this file's mistake than that member's absence.
fn is_down(member: &Member) -> bool {
    (member.peer.host.as_str(), member.peer.port).to_socket_addrs().is_ok_and(|mut addresses| {
        addresses.all(|address| TcpStream::connect_timeout(&address, DIAL_TIMEOUT).is_err())
    })
}
