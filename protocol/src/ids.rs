//! The numbers that name transactions and sessions.

use std::fmt;

/// A place in the single order of committed changes: an epoch, then a counter within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "rkyv", derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize))]
pub struct Zxid(pub i64);

impl Zxid {
    /// Stands in replies and events that belong to no transaction.
    pub const NONE: Zxid = Zxid(-1);

    pub fn start_of_epoch(epoch: u32) -> Zxid {
        Zxid(i64::from(epoch) << 32)
    }

    pub fn epoch(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The following zxid. A counter that runs out moves on to the next epoch, and skips 0 there
    /// as every epoch does.
    pub fn next(self) -> Zxid {
        Zxid(self.0 + if self.0 as u32 == u32::MAX { 2 } else { 1 })
    }
}

impl fmt::Display for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Opaque to clients. Ordered only so that iteration is the same on every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "rkyv", derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize))]
pub struct SessionId(pub i64);

impl SessionId {
    /// Asks for a new session in a handshake, and marks a node without an owner in a `Stat`.
    pub const NONE: SessionId = SessionId(0);
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_counter_moves_to_the_next_epoch() {
        assert_eq!(Zxid(0x1_ffff_fffe).next(), Zxid(0x1_ffff_ffff));
        assert_eq!(Zxid(0x1_ffff_ffff).next(), Zxid(0x2_0000_0001));
    }
}
