//! Which sessions load this server, for `rkcli top`. They are measured only while someone asks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hashbrown::HashMap;
use ringkeeper_protocol::SessionId;
use ringkeeper_storage::access::Identity;
use serde_json::{Value, json};

use crate::identity::name_of;
use crate::time::Moment;

const WINDOW: Duration = Duration::from_secs(1);
/// For how long one question keeps the shards measuring.
const ATTENTION: Duration = Duration::from_secs(5);
/// Of each shard, by requests and again by bytes.
const MAX_SESSIONS: usize = 50;
const MAX_PATHS: usize = 8;
const MAX_PATH_BYTES: usize = 256;

/// What one session did in one window.
pub struct Tally {
    address: SocketAddr,
    identity: Identity,
    requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// By the Misra-Gries count, which keeps any path that has more than a ninth of the requests.
    paths: Vec<(String, u64)>,
}

impl Tally {
    pub fn note_request(&mut self, path: Option<&str>, identity: &Identity) {
        self.requests += 1;
        if self.identity.credentials.len() != identity.credentials.len() {
            self.identity.clone_from(identity);
        }
        let Some(path) = path.map(|it| &it[..it.floor_char_boundary(MAX_PATH_BYTES)]) else {
            return;
        };
        if let Some((_, count)) = self.paths.iter_mut().find(|(known, _)| known == path) {
            *count += 1;
        } else if self.paths.len() < MAX_PATHS {
            self.paths.push((path.into(), 1));
        } else {
            self.paths.iter_mut().for_each(|(_, count)| *count -= 1);
            // One stays, as an example of a session whose every path differs.
            self.paths.sort_by_key(|(_, count)| Reverse(*count));
            self.paths.truncate(self.paths.partition_point(|(_, count)| *count != 0).max(1));
            self.paths[0].1 = self.paths[0].1.max(1);
        }
    }
}

/// One shard's busiest sessions.
struct Window {
    ended_at: Moment,
    length: Duration,
    busiest: Vec<(SessionId, Tally)>,
}

/// What the shards share.
#[derive(Default)]
struct Windows {
    wanted_until: Moment,
    by_shard: BTreeMap<usize, Window>,
}

/// Each shard's last window. A shard locks it ten times a second.
#[derive(Clone, Default)]
pub struct Load(Arc<Mutex<Windows>>);

impl Load {
    fn windows(&self) -> MutexGuard<'_, Windows> {
        self.0.lock().expect("no holder panics")
    }

    /// Also has the shards measure for a while. Paths are shown where `may_show` allows.
    pub fn describe(
        &self,
        shows_identities: bool,
        may_show: impl Fn(&str) -> bool,
        now: Moment,
    ) -> Value {
        let mut windows = self.windows();
        windows.wanted_until = now + ATTENTION;
        windows.by_shard.retain(|_, window| now - window.ended_at < 2 * WINDOW);
        let all =
            windows.by_shard.values().flat_map(|it| it.busiest.iter().map(|one| (it.length, one)));
        let describe = |(length, (session, tally)): (Duration, &(SessionId, Tally))| {
            let rate = |count: u64| (count as f64 / length.as_secs_f64()).round() as u64;
            let names = tally
                .identity
                .credentials
                .iter()
                .map(|it| format!("{}:{}", it.scheme, name_of(it)));
            let paths =
                tally.paths.iter().map(|(path, _)| path.as_str()).filter(|path| may_show(path));
            json!({
                "session": session.to_string(),
                "client": tally.address.to_string(),
                "identities": shows_identities.then(|| Vec::from_iter(names.take(4))),
                "requestsPerSecond": rate(tally.requests),
                "bytesInPerSecond": rate(tally.bytes_in),
                "bytesOutPerSecond": rate(tally.bytes_out),
                "paths": Vec::from_iter(paths.take(3)),
            })
        };
        all.map(describe).collect()
    }
}

/// One shard's window in the making.
#[derive(Default)]
pub struct Sampler(Option<(Moment, HashMap<SessionId, Tally>)>);

impl Sampler {
    /// `None` while nobody is asking.
    #[inline]
    pub fn tally(
        &mut self,
        session: SessionId,
        address: SocketAddr,
        identity: &Identity,
    ) -> Option<&mut Tally> {
        Some(self.0.as_mut()?.1.entry(session).or_insert_with(|| {
            let (identity, (requests, bytes_in, bytes_out, paths)) =
                (identity.clone(), Default::default());
            Tally { address, identity, requests, bytes_in, bytes_out, paths }
        }))
    }

    pub fn poll(&mut self, load: &Load, shard: usize, now: Moment) {
        let ended = self.0.take_if(|(since, _)| now - *since >= WINDOW).map(|(since, tallies)| {
            let mut all = Vec::from_iter(tallies);
            all.sort_unstable_by_key(|(_, it)| Reverse(it.requests));
            let by_requests = MAX_SESSIONS.min(all.len());
            all[by_requests..].sort_unstable_by_key(|(_, it)| Reverse(it.bytes_in + it.bytes_out));
            all.truncate(2 * MAX_SESSIONS);
            all.iter_mut().for_each(|(_, it)| it.paths.sort_by_key(|(_, count)| Reverse(*count)));
            (shard, Window { ended_at: now, length: now - since, busiest: all })
        });
        let mut windows = load.windows();
        windows.by_shard.extend(ended);
        match now < windows.wanted_until {
            true => _ = self.0.get_or_insert_with(|| (now, HashMap::new())),
            false => self.0 = None,
        }
    }
}
