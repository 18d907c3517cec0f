//! Founding a cluster, empty or on a base that was imported or restored.

use std::time::Duration;

use fastrand::Rng;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::{
    ClusterId, DiskId, Founding, Member, MemberId, Membership, participants,
};

use super::message::{FoundingOffer, Hello, OfferedBase};
use super::peers::Peers;
use crate::config::Config;
use crate::time::{Moment, millis};

/// A member that keeps this server out says so again within this time.
const KEPT_OUT_MEMORY: Duration = Duration::from_secs(2);
/// Under `--bootstrap`, how long to listen for a member with data before founding without it.
const BOOTSTRAP_DELAY: Duration = millis(2000);
const START_EMPTY: &str = "move the ringkeeper and version-2 directories out of its dataDir and \
                           dataLogDir, keep them, and start it again, so that it copies from the others";

/// A voter that is there, and ready to found.
struct Present<'a> {
    id: MemberId,
    disk: DiskId,
    offer: &'a FoundingOffer,
}

/// Decides whether a server that is in no cluster yet may start one.
pub(super) struct Founder {
    me: MemberId,
    /// The lines of its own file, or `None` if it once held data and so must never found.
    members: Option<Vec<Member>>,
    bootstrap: bool,
    started_at: Moment,
    /// When a member of a cluster last kept this server out, and whether for not listing it.
    kept_out: Option<(Moment, bool)>,
    rng: Rng,
}

impl Founder {
    pub fn new(config: &Config, may_found: bool, rng: Rng, now: Moment) -> Self {
        let ensemble = config.ensemble.as_ref().filter(|_| may_found);
        let members = ensemble.map(|ensemble| ensemble.members.clone());
        let bootstrap = ensemble.is_some_and(|ensemble| ensemble.bootstrap);
        Founder { me: config.me(), members, bootstrap, started_at: now, kept_out: None, rng }
    }

    pub fn note_kept_out(&mut self, is_unlisted: bool, now: Moment) {
        self.kept_out = Some((now, is_unlisted));
    }

    /// If a cluster is keeping this server out, says whether that is for not listing it.
    pub fn kept_out(&self, now: Moment) -> Option<bool> {
        self.kept_out.filter(|(at, _)| now - *at < KEPT_OUT_MEMORY).map(|(_, unlisted)| unlisted)
    }

    pub fn offer(&self, state: &State) -> Option<FoundingOffer> {
        let (last_zxid, first_zxid) = (state.zxid(), state.membership().version);
        Some(FoundingOffer {
            voters: participants(self.members.as_ref()?).collect(),
            bootstrap: self.bootstrap,
            base: state.base_digest().map(|digest| OfferedBase { digest, last_zxid, first_zxid }),
        })
    }

    /// One member founds for all, so that two cannot write different records. Any other gets
    /// `None`, and learns of it from a hello. An error says what is awaited.
    pub fn try_to_found(
        &mut self,
        disk: DiskId,
        peers: &Peers,
        state: &State,
        now: Moment,
    ) -> Result<Option<Founding>, String> {
        if self.kept_out(now).is_some() {
            return Err("waiting to be let into the existing cluster".into());
        }
        let own = self.offer(state).ok_or("waiting for a member with data, to recover from")?;
        peers.hellos().try_for_each(|(peer, hello)| check_peer(peer, hello, own.base))?;
        let present = |&id: &MemberId| {
            if id == self.me {
                return Some(Present { id, disk, offer: &own });
            }
            let hello = peers.hello_of(id)?;
            let offer = hello.offer.as_ref().filter(|theirs| theirs.voters == own.voters)?;
            Some(Present { id, disk: hello.disk, offer })
        };
        let absent = own.voters.iter().filter(|id| present(id).is_none());
        let absent: Vec<_> = absent.map(|id| format!("server {id}")).collect();
        // Beside a base, an empty member is no founder: it lacks the log's first entry.
        let mut founders: Vec<_> = own.voters.iter().filter_map(present).collect();
        founders.retain(|one| one.offer.base.is_some() == own.base.is_some());
        let has_majority = founders.len() > own.voters.len() / 2;
        let chosen = match absent.is_empty() {
            true => founders.first().ok_or(
                "only this observer holds imported or restored data; put it on a participant",
            )?,
            false => {
                let may_bootstrap = has_majority && now - self.started_at > BOOTSTRAP_DELAY;
                founders.iter().find(|one| may_bootstrap && one.offer.bootstrap).ok_or(format!(
                    "waiting for {} before founding the cluster: the first start needs every \
                     voter, empty and with the same server.N ids, or a majority with --bootstrap",
                    absent.join(", ")
                ))?
            }
        };
        Ok((chosen.id == self.me).then(|| self.found(&founders, has_majority, state)))
    }

    fn found(&mut self, founders: &[Present<'_>], has_majority: bool, state: &State) -> Founding {
        let mut membership = Membership::of(self.members.clone().unwrap_or_default());
        let starts = founders.iter().filter_map(|one| Some(one.offer.base?.first_zxid));
        membership.version = starts.fold(membership.version, i64::max);
        if !has_majority {
            // The others are there but empty. Each gets its vote once it has caught up.
            membership.voters = founders.iter().map(|one| one.id).collect();
        }
        let cluster = ClusterId(self.rng.u64(1..));
        let disks = founders.iter().map(|one| (one.id, one.disk)).collect();
        Founding { cluster, lineage: state.base_digest().unwrap_or(cluster), membership, disks }
    }
}

/// Says why this member must not found a cluster while `peer` holds what it does.
fn check_peer(peer: MemberId, hello: &Hello, own: Option<OfferedBase>) -> Result<(), String> {
    let describe = |base: OfferedBase| format!("{} at zxid {}", base.digest, base.last_zxid);
    match (&hello.founding, hello.offer.as_ref().and_then(|offer| offer.base), own) {
        (Some(founding), _, Some(own)) => Err(format!(
            "refusing to join cluster {} of server {peer}: it did not begin with the state that \
             this member imported or restored ({}). If that cluster is the right one, stop this \
             member, {START_EMPTY}",
            founding.cluster,
            describe(own)
        )),
        (_, Some(theirs), Some(own)) if theirs.digest != own.digest => Err(format!(
            "refusing to form a cluster: server {peer} was imported or restored from a different \
             state ({}) than this member ({}). Stop each member with the lower zxid, {START_EMPTY}",
            describe(theirs),
            describe(own)
        )),
        (_, Some(_), None) => Err(format!(
            "waiting for server {peer} to found the cluster on its imported or restored data"
        )),
        _ => Ok(()),
    }
}
