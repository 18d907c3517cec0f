//! Founding a cluster: empty, on a base that was imported or restored, or on ZooKeeper's data.

use std::time::Duration;

use fastrand::Rng;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::{
    ClusterId, DiskId, Founding, Member, MemberId, Membership, participants,
};
use ringkeeper_storage::roster::Ballots;

use super::message::{Estate, FoundingOffer, Hello, OfferedBase};
use super::peers::Peers;
use super::{files, takeover};
use crate::config::Config;
use crate::time::{Moment, millis};

/// A member that keeps this server out says so again within this time.
const KEPT_OUT_MEMORY: Duration = Duration::from_secs(2);
/// Under `--bootstrap`, how long to listen for a member with data before founding without it.
const BOOTSTRAP_DELAY: Duration = millis(2000);
/// At least this lies between two of a member's ballots, so that a rival's can finish.
const BALLOT_PAUSE_MS: u64 = 200;
const START_EMPTY: &str = "move the ringkeeper and version-2 directories out of its dataDir and \
                           dataLogDir, keep them, and start it again, so that it copies from the others";

/// ZooKeeper's data, as this member has imported it.
pub struct Inheritance {
    pub base: State,
    pub estate: Estate,
}

/// A member that is there, and ready to found.
#[derive(Clone, Copy)]
pub(super) struct Present<'a> {
    pub id: MemberId,
    pub disk: DiskId,
    pub offer: &'a FoundingOffer,
    pub filed: &'a [Member],
}

/// What a server that is in no cluster does next.
pub(super) enum Step {
    Wait,
    /// Log these, and tell the others.
    Bind(Ballots),
    Join(Founding),
}

/// Decides whether a server that is in no cluster yet may start one.
pub(super) struct Founder {
    me: MemberId,
    /// The lines of its own file, or `None` if it once held data and so must never found.
    members: Option<Vec<Member>>,
    bootstrap: bool,
    inheritance: Option<Box<Inheritance>>,
    started_at: Moment,
    next_ballot: Moment,
    /// When a member of a cluster last kept this server out, and whether for not listing it.
    kept_out: Option<(Moment, bool)>,
    rng: Rng,
}

impl Founder {
    pub fn new(
        config: &Config,
        may_found: bool,
        inheritance: Option<Box<Inheritance>>,
        rng: Rng,
        now: Moment,
    ) -> Self {
        let ensemble = config.ensemble.as_ref().filter(|_| may_found);
        Founder {
            me: config.me(),
            members: ensemble.map(|ensemble| ensemble.members.clone()),
            bootstrap: ensemble.is_some_and(|ensemble| ensemble.bootstrap),
            inheritance,
            started_at: now,
            next_ballot: now,
            kept_out: None,
            rng,
        }
    }

    pub fn note_kept_out(&mut self, is_unlisted: bool, now: Moment) {
        self.kept_out = Some((now, is_unlisted));
    }

    /// If a cluster is keeping this server out, says whether that is for not listing it.
    pub fn kept_out(&self, now: Moment) -> Option<bool> {
        self.kept_out.filter(|(at, _)| now - *at < KEPT_OUT_MEMORY).map(|(_, unlisted)| unlisted)
    }

    pub fn estate(&self) -> Option<&Estate> {
        self.inheritance.as_ref().map(|it| &it.estate)
    }

    /// Gives up ZooKeeper's data, and returns it as the first state if `founding` begins with it.
    pub fn settle_estate(&mut self, founding: &Founding) -> Option<State> {
        let Inheritance { mut base, estate } = *self.inheritance.take()?;
        if estate.base.digest != founding.lineage {
            tracing::info!(
                "the cluster began with other data than ZooKeeper left here; copying that"
            );
            return None;
        }
        base.begin_cluster(founding);
        Some(base)
    }

    pub fn offer(&self, ballots: &Ballots, state: &State) -> Option<FoundingOffer> {
        Some(FoundingOffer {
            voters: participants(self.members.as_ref()?).collect(),
            bootstrap: self.bootstrap,
            base: OfferedBase::of(state),
            estate: self.estate().cloned(),
            ballots: ballots.clone(),
        })
    }

    /// An error says what is awaited.
    pub fn step(
        &mut self,
        (disk, ballots): (DiskId, &Ballots),
        peers: &Peers,
        state: &State,
        now: Moment,
    ) -> Result<Step, String> {
        if self.kept_out(now).is_some() {
            return Err("waiting to be let into the existing cluster".into());
        }
        let offer = self.offer(ballots, state);
        let offer = &offer.ok_or("waiting for a member with data, to recover from")?;
        let filed = &self.members.clone().unwrap_or_default();
        let own = Present { id: self.me, disk, offer, filed };
        let others = peers.hellos().filter_map(|(id, Hello { disk, offer, listing, .. })| {
            Some(Present { id, disk: *disk, offer: offer.as_ref()?, filed: &listing.filed })
        });
        let mut present = Vec::from_iter(others.chain([own]));
        present.sort_unstable_by_key(|one| one.id);
        match present.iter().find(|one| one.offer.estate.is_some()) {
            None => {
                peers.hellos().try_for_each(|(peer, hello)| check_peer(peer, hello, offer.base))?;
                present.retain(|one| {
                    one.offer.voters == offer.voters && offer.voters.contains(&one.id)
                });
                self.found_among(&own, &present, now)
            }
            Some(heir) if offer.base.is_some() => Err(format!(
                "server {} offers ZooKeeper's data, and this member other data that was imported \
                 or restored. Stop the one that is wrong, {START_EMPTY}",
                heir.id
            )),
            Some(_) => {
                present.retain(|one| one.offer.base.is_none());
                let step = takeover::step(&own, &present, now >= self.next_ballot, &mut self.rng)?;
                if matches!(step, Step::Bind(_)) {
                    self.next_ballot =
                        now + millis(self.rng.u64(BALLOT_PAUSE_MS..2 * BALLOT_PAUSE_MS));
                }
                Ok(step)
            }
        }
    }

    /// One member founds for all, so that two cannot write different records. The others learn of
    /// it from a hello.
    fn found_among(
        &mut self,
        own: &Present<'_>,
        present: &[Present<'_>],
        now: Moment,
    ) -> Result<Step, String> {
        let FoundingOffer { voters, base, .. } = own.offer;
        let absent = voters.iter().copied().filter(|&id| present.iter().all(|one| one.id != id));
        // Beside a base, an empty member cannot begin: it lacks the log's first entry.
        let mut able = present.iter().filter(|one| one.offer.base.is_some() == base.is_some());
        let chosen = if present.len() == voters.len() {
            able.next().ok_or(
                "only this observer holds imported or restored data; put it on a participant",
            )?
        } else {
            let may_bootstrap =
                able.clone().count() > voters.len() / 2 && now - self.started_at > BOOTSTRAP_DELAY;
            able.find(|one| may_bootstrap && one.offer.bootstrap).ok_or(format!(
                "waiting for {} before founding the cluster: the first start needs every voter, \
                 empty and with the same server.N ids, or a majority with --bootstrap",
                takeover::names(absent)
            ))?
        };
        if chosen.id != self.me {
            return Ok(Step::Wait);
        }
        let filed = Vec::from_iter(present.iter().map(|one| (one.id, one.filed)));
        let mut membership = Membership::of(files::merge(own.filed, &filed, &[]));
        let starts = present.iter().filter_map(|one| Some(one.offer.base?.first_zxid));
        membership.version = starts.fold(membership.version, i64::max);
        let cluster = ClusterId(self.rng.u64(1..));
        let disks = present.iter().map(|one| (one.id, one.disk)).collect();
        let lineage = base.map_or(cluster, |base| base.digest);
        Ok(Step::Join(Founding { cluster, lineage, membership, disks }))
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
