//! The identities that a connection gathers.

use std::net::IpAddr;
use std::rc::Rc;

use base64::prelude::*;
use ringkeeper_protocol::{ErrorCode, Put, Text, Zxid};
use ringkeeper_storage::access::{Credential, DIGEST, IP, Identity, SUPER};
use sha1::{Digest, Sha1};

use super::Common;
use super::connection::Connection;
use crate::time::Moment;

/// Every write carries its caller's identities through the log, so they must stay small.
const MAX_CREDENTIALS: usize = 256;
const MAX_USER_BYTES: usize = 1024;

impl Common {
    pub(super) fn authenticate(
        &mut self,
        connection: &mut Connection,
        xid: i32,
        scheme: &Text<'_>,
        credential: Option<&[u8]>,
        now: Moment,
    ) {
        let outcome = match (scheme.as_deref(), credential) {
            (Some(DIGEST), Some(credential)) => self.add_digest(connection, credential),
            // Every connection has its address as an identity already.
            (Some(IP), _) => Ok(()),
            _ => Err("only the digest and ip schemes can authenticate"),
        };
        match outcome {
            Ok(()) => connection.reply(xid, Zxid(0), |_| ()),
            Err(why) => {
                connection.refuse(xid, Zxid(0), ErrorCode::AuthFailed);
                self.close_because(connection, format_args!("authentication failed: {why}"), now);
            }
        }
    }

    /// No password is wrong: each gives an identity, which an ACL may or may not name.
    fn add_digest(
        &mut self,
        connection: &mut Connection,
        credential: &[u8],
    ) -> Result<(), &'static str> {
        let credential = String::from_utf8_lossy(credential);
        let user = user_of(&credential);
        if user.len() > MAX_USER_BYTES {
            return Err("the user name is over 1,024 bytes");
        }
        let id = format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(credential.as_bytes())));
        let is_super = self.rules.super_digest.as_ref() == Some(&id);
        let gained = is_super.then(|| Credential { scheme: SUPER.into(), id: String::new() });
        for credential in gained.into_iter().chain([Credential { scheme: DIGEST.into(), id }]) {
            if connection.identity.credentials.contains(&credential) {
                continue;
            }
            if connection.identity.credentials.len() == MAX_CREDENTIALS {
                return Err("a connection may hold at most 256 identities");
            }
            Rc::make_mut(&mut connection.identity).credentials.push(credential);
            self.outbox.identity_changed();
        }
        Ok(())
    }

    /// Refuses and closes a connection that lacks an identity which the configuration demands.
    pub(super) fn meets_auth_requirement(
        &mut self,
        connection: &mut Connection,
        xid: i32,
        now: Moment,
    ) -> bool {
        let (required, held) = (&self.rules.required_schemes, &connection.identity.credentials);
        let has = |scheme: &String| scheme == IP || held.iter().any(|one| one.scheme == *scheme);
        let is_met = required.is_empty() || required.iter().any(has);
        if !is_met {
            connection.refuse(xid, Zxid(0), ErrorCode::SessionClosedRequireSaslAuth);
            self.count_sent(connection);
            let why = format_args!("it has not authenticated, which enforce.auth.enabled requires");
            self.close_because(connection, why, now);
        }
        is_met
    }
}

fn user_of(id: &str) -> &str {
    id.split_once(':').map_or(id, |(user, _)| user)
}

/// Appends the body of whoAmI's reply.
pub(super) fn encode_identities(who: &Identity, out: &mut Vec<u8>) {
    out.put_int(1 + who.credentials.len() as i32);
    out.put_str(IP);
    out.put_str(&java_address(who.address));
    for credential in &who.credentials {
        out.put_str(&credential.scheme);
        out.put_str(user_of(&credential.id));
    }
}

/// Java never shortens an IPv6 address.
fn java_address(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:x}")).join(":"),
    }
}
