//! The members that have a link to this one, and what each last said of itself.

use std::collections::BTreeMap;

use ringkeeper_storage::membership::{ClusterId, MemberId};

use super::message::Hello;

/// The linked members. One is *joined* once its hello has shown it to be of this cluster.
#[derive(Default)]
pub(super) struct Peers {
    pub cluster: Option<ClusterId>,
    hellos: BTreeMap<MemberId, Option<Hello>>,
}

impl Peers {
    pub fn link(&mut self, member: MemberId) {
        self.hellos.insert(member, None);
    }

    pub fn unlink(&mut self, member: MemberId) {
        self.hellos.remove(&member);
    }

    /// Returns whether this is the first hello of that disk on this link.
    pub fn hear(&mut self, from: MemberId, hello: &Hello) -> bool {
        let before = self.hellos.insert(from, Some(hello.clone()));
        before.expect("a message comes over a link").is_none_or(|it| it.disk != hello.disk)
    }

    pub fn linked(&self) -> impl Iterator<Item = MemberId> {
        self.hellos.keys().copied()
    }

    pub fn hello_of(&self, member: MemberId) -> Option<&Hello> {
        self.hellos.get(&member)?.as_ref()
    }

    pub fn hellos(&self) -> impl Iterator<Item = (MemberId, &Hello)> {
        self.hellos.iter().filter_map(|(&member, hello)| Some((member, hello.as_ref()?)))
    }

    pub fn is_joined(&self, member: MemberId) -> bool {
        let theirs = self.hello_of(member).and_then(|hello| hello.founding.as_ref());
        theirs.is_some_and(|founding| Some(founding.cluster) == self.cluster)
    }

    pub fn joined(&self) -> impl Iterator<Item = MemberId> {
        self.linked().filter(|&member| self.is_joined(member))
    }
}
