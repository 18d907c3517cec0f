//! What each end of a connection between members says first.
//!
//! Later releases may lengthen it and raise the newest version. A member ignores the bytes that it
//! does not know, so such a release can be rolled out one member at a time.

use bytes::{Buf, BufMut};
use ringkeeper_storage::membership::{ClusterId, MemberId};

const MAGIC: [u8; 8] = *b"RKEEPEER";
/// The versions of the peer protocol that this build speaks. The oldest always follows the magic.
const OLDEST_VERSION: u32 = 2;
const NEWEST_VERSION: u32 = 2;
/// The magic, the oldest version, and the length of the rest.
const HEAD_BYTES: usize = 14;
/// Less a last byte, which says whether the sender logs in, and which may be missing.
const BODY_BYTES: usize = 45;
/// The first byte of an alert, and of a handshake.
const TLS_RECORDS: [u8; 2] = [0x15, 0x16];

/// Who is speaking, to whom, and in which cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub from: MemberId,
    pub to: MemberId,
    pub cluster: Option<ClusterId>,
    pub purpose: Purpose,
    /// The sender logs in by SASL when it calls.
    pub logs_in: bool,
}

/// Whether the sender has dialled, or has been dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Call(Call),
    Answer(Answer),
}

/// A caller proves who it is by echoing a token that was sent only to its listed address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub token: u64,
    /// `None` in a knock, which only asks to be called back.
    pub echo: Option<u64>,
}

/// What a member makes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted = 1,
    CallingBack = 2,
    Unlisted = 3,
    Refused = 4,
    /// Tokens follow, and then another answer.
    LogIn = 5,
}

impl Preamble {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (code, token, echo) = match self.purpose {
            Purpose::Call(call) => (0, call.token, call.echo.unwrap_or(0)),
            Purpose::Answer(answer) => (answer as u8, 0, 0),
        };
        out.put_slice(&MAGIC);
        out.put_u32_le(OLDEST_VERSION);
        out.put_u16_le(BODY_BYTES as u16 + 1);
        out.put_u32_le(NEWEST_VERSION);
        out.put_u8(code);
        for field in [self.from.0, self.to.0, self.cluster.unwrap_or_default().0, token, echo] {
            out.put_u64_le(field);
        }
        out.put_u8(self.logs_in.into());
    }

    /// Returns it with its length, or `None` if more must be read.
    pub fn decode(input: &[u8]) -> Result<Option<(Preamble, usize)>, String> {
        if input.first().is_some_and(|byte| TLS_RECORDS.contains(byte)) {
            let why = "it speaks TLS; set sslQuorum alike on all members, or portUnification=true";
            return Err(why.into());
        }
        let no_member = || {
            "it is not a Ringkeeper member; clients use clientPort, and ZooKeeper servers cannot join"
                .to_string()
        };
        if !MAGIC.starts_with(&input[..input.len().min(MAGIC.len())]) {
            return Err(no_member());
        }
        let Some(mut head) = input.get(MAGIC.len()..HEAD_BYTES) else { return Ok(None) };
        let (oldest, length) = (head.get_u32_le(), HEAD_BYTES + usize::from(head.get_u16_le()));
        // Version 1 spoke no other, and had no length here.
        if oldest == 1 || oldest > NEWEST_VERSION {
            return Err(incompatible(oldest));
        }
        let Some(mut body) = input.get(HEAD_BYTES..length) else { return Ok(None) };
        if body.len() < BODY_BYTES {
            return Err(no_member());
        }
        let newest = body.get_u32_le();
        if newest < OLDEST_VERSION {
            return Err(incompatible(newest));
        }
        let code = body.get_u8();
        let [from, to, cluster, token, echo] = [(); 5].map(|()| body.get_u64_le());
        let purpose = match code {
            0 => Purpose::Call(Call { token, echo: (echo != 0).then_some(echo) }),
            1 => Purpose::Answer(Answer::Accepted),
            2 => Purpose::Answer(Answer::CallingBack),
            3 => Purpose::Answer(Answer::Unlisted),
            5 => Purpose::Answer(Answer::LogIn),
            _ => Purpose::Answer(Answer::Refused),
        };
        let cluster = (cluster != 0).then_some(ClusterId(cluster));
        let (from, to, logs_in) = (MemberId(from), MemberId(to), body.first() == Some(&1));
        Ok(Some((Preamble { from, to, cluster, purpose, logs_in }, length)))
    }

    /// Refuses a sender that is not who was `dialled`, or means another server or cluster.
    pub fn check(
        &self,
        dialled: Option<MemberId>,
        me: MemberId,
        cluster: Option<ClusterId>,
    ) -> Result<(), String> {
        let Preamble { from, to, .. } = *self;
        let remedy = "correct myid or the server.N lines";
        match (self.cluster, cluster) {
            _ if from == me => Err(format!("it is server {me} too; {remedy}")),
            _ if dialled.is_some_and(|member| member != from) => {
                Err(format!("it is server {from}, not the one listed at that address; {remedy}"))
            }
            _ if to != me => {
                Err(format!("server {from} takes this server for server {to}; {remedy}"))
            }
            (Some(theirs), Some(ours)) if theirs != ours => Err(format!(
                "server {from} holds the data of another cluster, {theirs}, and this is cluster \
                 {ours}; point the wrong one's dataDir at the right data, or move its ringkeeper \
                 directories aside, and keep them, so that it joins afresh"
            )),
            _ => Ok(()),
        }
    }
}

fn incompatible(version: u32) -> String {
    format!(
        "it speaks peer protocol version {version}, and this server version {NEWEST_VERSION}; \
         stop all members and start them on one release"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOCK: Preamble = Preamble {
        from: MemberId(2),
        to: MemberId(0),
        cluster: Some(ClusterId(9)),
        purpose: Purpose::Call(Call { token: 7, echo: None }),
        logs_in: true,
    };

    fn encoded() -> Vec<u8> {
        let mut bytes = Vec::new();
        KNOCK.encode(&mut bytes);
        bytes
    }

    #[test]
    fn it_is_read_only_once_it_is_whole() {
        let bytes = encoded();
        (0..bytes.len()).for_each(|cut| assert_eq!(Preamble::decode(&bytes[..cut]), Ok(None)));
        assert_eq!(Preamble::decode(&bytes), Ok(Some((KNOCK, bytes.len()))));
    }

    #[test]
    fn a_later_release_may_lengthen_it_while_it_still_speaks_this_version() {
        let mut later = [encoded(), vec![0xff; 5]].concat();
        (later[12], later[14]) = (later[12] + 5, 7);
        assert_eq!(Preamble::decode(&later), Ok(Some((KNOCK, later.len()))));
        for oldest in [1, 3] {
            later[8] = oldest;
            let why = Preamble::decode(&later).unwrap_err();
            assert!(why.contains(&format!("version {oldest}, and this server version 2")), "{why}");
        }
    }
}
