//! Founding a cluster, empty or on a base that was imported or restored.

use std::time::Duration;

use ringkeeper_protocol::Zxid;
use ringkeeper_storage::membership::{
    ClusterId, DiskId, Founding, MemberId, Membership, participants,
};

use super::Sequencer;
use super::peer_message::{FoundingOffer, OfferedBase};
use crate::time::{Moment, millis};

/// Under `--bootstrap`, how long to listen for a member with data before founding without it.
const BOOTSTRAP_DELAY: Duration = millis(2000);
const START_EMPTY: &str = "move the ringkeeper and version-2 directories out of its dataDir and \
                           dataLogDir, keep them, and start it again, so that it copies from the others";

/// A voter that is there, and ready to found.
struct Present {
    id: MemberId,
    disk: DiskId,
    offer: FoundingOffer,
}

impl Sequencer {
    pub(super) fn offer(&self) -> Option<FoundingOffer> {
        let is_new = self.joining.may_found && self.enrolment.founding.is_none();
        let ensemble = self.config.ensemble.as_ref().filter(|_| is_new)?;
        Some(FoundingOffer {
            voters: participants(&ensemble.members).collect(),
            bootstrap: ensemble.bootstrap,
            base: self.state.base_digest().map(|digest| OfferedBase {
                digest,
                last_zxid: self.state.zxid().0,
                first_zxid: self.state.membership().version,
            }),
        })
    }

    /// An empty member can join any cluster, but one with a base only a cluster that began with it.
    pub(super) fn suits(&self, founding: &Founding) -> bool {
        self.state.base_digest().is_none_or(|digest| digest == founding.lineage)
    }

    /// One member founds for all, so that two cannot write different records.
    pub(super) fn try_founding(&mut self, now: Moment) {
        if self.joining.is_kept_out(now) {
            return self.remind(now, format_args!("waiting to be let into the existing cluster"));
        }
        let Some(offer) = self.offer() else {
            return self
                .remind(now, format_args!("waiting for a member with data, to recover from"));
        };
        if let Some(why) = self.peers.keys().find_map(|&peer| self.obstacle(peer, offer.base)) {
            return self.remind(now, format_args!("{why}"));
        }
        let present = self.present(&offer);
        let is_absent = |id: &&MemberId| present.iter().all(|one| one.id != **id);
        let absent: Vec<_> =
            offer.voters.iter().filter(is_absent).map(|id| format!("server {id}")).collect();
        // Beside a base, an empty member is no founder: it lacks the log's first entry.
        let founders =
            present.iter().filter(|one| one.offer.base.is_some() == offer.base.is_some());
        let founders: Vec<_> = founders.collect();
        let has_majority = founders.len() > offer.voters.len() / 2;
        let chosen = match absent.is_empty() {
            true => founders.first(),
            false if has_majority && now - self.joining.started_at > BOOTSTRAP_DELAY => {
                founders.iter().find(|one| one.offer.bootstrap)
            }
            false => None,
        };
        match chosen {
            Some(chosen) if chosen.id == self.me => self.found(&founders, has_majority),
            Some(_) => {}
            None if absent.is_empty() => self.remind(now, format_args!(
                "only this observer holds imported or restored data; put it on a participant"
            )),
            None => self.remind(now, format_args!(
                "waiting for {} before founding the cluster: the first start needs every voter, \
                 empty and with the same server.N ids, or a majority with --bootstrap",
                absent.join(", ")
            )),
        }
    }

    /// Why this member must not found a cluster while `peer` holds what it does.
    fn obstacle(&self, peer: MemberId, own: Option<OfferedBase>) -> Option<String> {
        let hello = self.hello_of(peer)?;
        let describe =
            |base: OfferedBase| format!("{} at zxid {}", base.digest, Zxid(base.last_zxid));
        if let (Some(founding), Some(own)) = (&hello.founding, own) {
            return Some(format!(
                "refusing to join cluster {} of server {peer}: it did not begin with the state \
                 that this member imported or restored ({}). If that cluster is the right one, \
                 stop this member, {START_EMPTY}",
                founding.cluster,
                describe(own)
            ));
        }
        match (hello.offer.as_ref()?.base?, own) {
            (theirs, Some(own)) if theirs.digest == own.digest => None,
            (theirs, Some(own)) => Some(format!(
                "refusing to form a cluster: server {peer} was imported or restored from a \
                 different state ({}) than this member ({}). Stop each member with the lower \
                 zxid, {START_EMPTY}",
                describe(theirs),
                describe(own)
            )),
            (_, None) => Some(format!(
                "waiting for server {peer} to found the cluster on its imported or restored data"
            )),
        }
    }

    /// In order of id.
    fn present(&self, own: &FoundingOffer) -> Vec<Present> {
        let present = |&id: &MemberId| {
            if id == self.me {
                return Some(Present { id, disk: self.enrolment.disk, offer: own.clone() });
            }
            let hello = self.hello_of(id)?;
            let offer = hello.offer.clone().filter(|theirs| theirs.voters == own.voters)?;
            Some(Present { id, disk: hello.disk, offer })
        };
        own.voters.iter().filter_map(present).collect()
    }

    fn found(&mut self, founders: &[&Present], has_majority: bool) {
        let members = self.config.ensemble.iter().flat_map(|ensemble| ensemble.members.clone());
        let mut membership = Membership::of(members.collect());
        let starts = founders.iter().filter_map(|one| Some(one.offer.base?.first_zxid));
        membership.version = starts.fold(membership.version, i64::max);
        if !has_majority {
            // The others are there but empty. Each gets its vote once it has caught up.
            membership.voters = founders.iter().map(|one| one.id).collect();
        }
        let cluster = ClusterId(self.rng.u64(1..));
        let lineage = self.state.base_digest().unwrap_or(cluster);
        let disks = founders.iter().map(|one| (one.id, one.disk)).collect();
        self.join(Founding { cluster, lineage, membership, disks });
    }
}
