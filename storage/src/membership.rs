//! Who is in a cluster, and what ties a data directory to one.

pub mod lines;

use std::fmt;
use std::net::IpAddr;

use rkyv::{Archive, Deserialize, Serialize};

/// The `N` of `server.N`.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub u64);

impl MemberId {
    pub const STANDALONE: MemberId = MemberId(1);

    /// The top byte of the session ids that the member hands out.
    pub fn session_prefix(self) -> u8 {
        self.0 as u8
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Random, and new whenever a cluster is founded or seeded.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Random, and new whenever a member needs admission, so that it is not mistaken for the one
/// whose promises it may have forgotten.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskId(pub u64);

impl DiskId {
    /// For a directory that is admitted anew. The upper half stays, to tell its log from others.
    pub fn renewed(self, rng: &mut fastrand::Rng) -> Self {
        DiskId(self.0 ^ u64::from(rng.u32(1..)))
    }

    pub fn is_of_same_directory(self, other: DiskId) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

/// A host and a port.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Whether it stands for all of a machine's addresses, and so names none that others can dial.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// One `server.N` line.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    pub peer: Endpoint,
    /// Never opened. It is kept because clients parse it.
    pub election_port: u16,
    pub is_observer: bool,
    pub client: Option<Endpoint>,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.is_observer { "observer" } else { "participant" };
        write!(f, "server.{}={}:{}:{role}", self.id, self.peer, self.election_port)?;
        self.client.iter().try_for_each(|client| write!(f, ";{client}"))
    }
}

/// The members, and which of them vote, as the log has it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// In order of id. Empty for a standalone server.
    pub members: Vec<Member>,
    /// The zxid of the last change of members. A cluster that is founded on a base starts from this zxid.
    pub version: i64,
    /// The participants, except those that have yet to catch up. One that they replace may stay
    /// until they have.
    pub voters: Vec<MemberId>,
    /// The former voters, whose majority is needed too while a change is under way.
    pub outgoing: Vec<MemberId>,
}

impl Membership {
    pub fn standalone() -> Self {
        let voters = vec![MemberId::STANDALONE];
        Membership { members: Vec::new(), version: 0, voters, outgoing: Vec::new() }
    }

    /// A fresh ensemble, in which every participant votes.
    pub fn of(mut members: Vec<Member>) -> Self {
        members.sort_by_key(|member| member.id);
        let voters = participants(&members).collect();
        Membership { members, version: 1 << 32, voters, outgoing: Vec::new() }
    }

    pub fn with_voters(members: &[Member], voters: &[MemberId]) -> Self {
        Membership { voters: voters.to_vec(), ..Membership::of(members.to_vec()) }
    }

    pub fn is_standalone(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn votes(&self, id: MemberId) -> bool {
        self.voters.contains(&id) || self.outgoing.contains(&id)
    }

    /// The outgoing ones too, so one may come twice.
    pub fn all_voters(&self) -> impl Iterator<Item = MemberId> {
        self.voters.iter().chain(&self.outgoing).copied()
    }

    /// The data of `/zookeeper/config`.
    pub fn text(&self) -> String {
        if self.is_standalone() {
            return String::new();
        }
        let lines: String = self.members.iter().map(|member| format!("{member}\n")).collect();
        format!("{lines}version={:x}", self.version)
    }
}

/// What two lists of servers must share to count as the same: the ids, and which ones observe.
pub type Roles = Vec<(MemberId, bool)>;

pub fn roles(members: &[Member]) -> Roles {
    members.iter().map(|member| (member.id, member.is_observer)).collect()
}

pub fn participants(members: &[Member]) -> impl Iterator<Item = MemberId> {
    members.iter().filter(|member| !member.is_observer).map(|member| member.id)
}

/// How a cluster began. Every member holds the same record, and it precedes the first entry.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Founding {
    pub cluster: ClusterId,
    /// The id that the cluster had when its log began, or the digest of the base that it began
    /// with. Seeding changes only `cluster`.
    pub lineage: ClusterId,
    /// The membership before the first entry.
    pub membership: Membership,
    /// The empty members that took part, and so may vote from the start.
    pub disks: Vec<(MemberId, DiskId)>,
}

/// Whose data directory this is.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Enrolment {
    /// `None` for a standalone server.
    pub member: Option<MemberId>,
    pub disk: DiskId,
    /// `None` until this member has founded or joined a cluster.
    pub founding: Option<Founding>,
    /// The member votes once its log reaches this index. `None` until it is admitted.
    pub votes_from: Option<u64>,
}
