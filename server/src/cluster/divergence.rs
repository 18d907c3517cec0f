//! The two ways in which a member can find that it has parted from the others.

use ringkeeper_storage::membership::MemberId;

/// This member's data is not the cluster's, so it must stop.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Divergence {
    #[error(
        "this member's state after entry {index} differs from the cluster's, so it has stopped \
         serving; move its ringkeeper directories aside, keep them for a bug report, and start it \
         again to copy from the others"
    )]
    State { index: u64 },
    #[error(
        "this member holds committed entries, up to {index}, that the leader, server {leader}, \
         lacks: the others went on from older data. This directory may be the only copy of those \
         writes, so keep it; rkcli log lists them. To go on with the others' history, move its \
         ringkeeper directories aside and start it again. To go on with this one, stop all \
         members and run ringkeeper --seed-new-cluster here"
    )]
    Log { leader: MemberId, index: u64 },
}
