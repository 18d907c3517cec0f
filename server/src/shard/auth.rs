//! The identities that a connection gathers.

use std::rc::Rc;
use std::sync::Arc;

use rand::Rng;
use rand::rngs::StdRng;
use ringkeeper_protocol::{ErrorCode, Put, ReplyHeader, Text, Zxid};
use ringkeeper_sasl::digest_md5::Challenge;
use ringkeeper_sasl::{MAX_TOKEN_BYTES, Step, Taken, Turn};
use ringkeeper_storage::access::{Credential, DIGEST, IP, Identity, SASL, X509};
use ringkeeper_storage::command::ConnectionId;

use super::connection::{Connection, Login};
use crate::config::{ClientRules, Sasl};
use crate::identity::{digest_identity, java_address, name_of};
use crate::time::Moment;

/// Every write carries its caller's identities through the log, so they must stay small.
const MAX_CREDENTIALS: usize = 256;
const MAX_USER_BYTES: usize = 1024;

/// An error says why a proof has failed.
type Proved<T> = Result<T, String>;

/// Checks credentials, and gives connections the identities that they prove.
pub(super) struct Authenticator {
    rules: ClientRules,
    rng: StdRng,
    /// Steps of Kerberos logins, for another thread.
    pub away: Vec<(ConnectionId, Turn)>,
}

impl Authenticator {
    pub fn new(rules: &ClientRules, rng: StdRng) -> Self {
        Authenticator { rules: rules.clone(), rng, away: Vec::new() }
    }

    /// Returns whether it succeeded.
    pub fn authenticate(
        &self,
        connection: &mut Connection,
        xid: i32,
        scheme: &Text<'_>,
        credential: Option<&[u8]>,
        now: Moment,
    ) -> bool {
        let outcome = match (scheme.as_deref(), credential) {
            (Some(DIGEST), Some(credential)) => {
                let (proved, is_super) = digest_identity(credential, &self.rules);
                grant(connection, proved, is_super)
            }
            // Every connection has its address as an identity already.
            (Some(IP), _) => Ok(()),
            (Some(X509), _) if connection.identity.holds(X509) => Ok(()),
            (Some(X509), _) => Err("it has shown no TLS certificate".into()),
            _ => Err("an auth request's scheme must be digest, ip or x509".into()),
        };
        match &outcome {
            Ok(()) => connection.reply(xid, Zxid(0), |_| ()),
            Err(why) => {
                connection.refuse(xid, Zxid(0), ErrorCode::AuthFailed);
                connection.close_because(format_args!("authentication failed: {why}"), now);
            }
        }
        outcome.is_ok()
    }

    pub fn certify(&self, connection: &mut Connection, subject: String, now: Moment) {
        let is_super = self.rules.auth.x509_super_user.as_ref() == Some(&subject);
        let proved = Credential { scheme: X509.into(), id: subject };
        if let Err(why) = grant(connection, proved, is_super) {
            connection.close_because(format_args!("its certificate is refused: {why}"), now);
        }
    }

    /// One step of the SASL exchange. Returns false if that has failed.
    pub fn sasl(
        &mut self,
        connection: &mut Connection,
        xid: i32,
        token: &[u8],
        now: Moment,
    ) -> bool {
        let exchange = match (connection.login.take(), &self.rules.auth.sasl) {
            // A server without SASL answers with success and a null token, as ZooKeeper does.
            (_, None) => return self.reply(connection, xid, Ok(None), now),
            _ if token.len() > MAX_TOKEN_BYTES => {
                return self.reply(connection, xid, Err("its token is over 64 KiB".into()), now);
            }
            (Some(Login::AwaitsToken(exchange)), _) => exchange,
            (_, Some(Sasl::Passwords(users))) => {
                Box::new(Challenge::new(Arc::clone(users), self.rng.r#gen()))
            }
            (_, Some(Sasl::Kerberos(service, _))) => service.accept(None),
        };
        let turn = Turn(exchange, token.into());
        if let Some(Sasl::Passwords(_)) = self.rules.auth.sasl {
            return self.answer(connection, xid, turn.take(), now);
        }
        connection.login = Some(Login::Away { xid });
        self.away.push((connection.id, turn));
        true
    }

    /// Replies with what a step has led to. Returns false if that is a failure.
    pub fn answer(
        &self,
        connection: &mut Connection,
        xid: i32,
        Taken(exchange, step): Taken,
        now: Moment,
    ) -> bool {
        let outcome = step.and_then(|Step { reply, proved }| {
            let user = match (proved, &self.rules.auth.sasl) {
                (Some(principal), Some(Sasl::Kerberos(_, names))) => names.name_of(&principal)?,
                (Some(user), _) => user,
                (None, _) => {
                    connection.login = Some(Login::AwaitsToken(exchange));
                    return Ok(reply);
                }
            };
            let is_super = self.rules.auth.sasl_super_users.contains(&user);
            grant(connection, Credential { scheme: SASL.into(), id: user }, is_super)
                .map(|()| reply)
        });
        self.reply(connection, xid, outcome, now)
    }

    fn reply(
        &self,
        connection: &mut Connection,
        xid: i32,
        outcome: Proved<Option<Vec<u8>>>,
        now: Moment,
    ) -> bool {
        let rules = &self.rules.auth;
        let error = match &outcome {
            Ok(_) => None,
            Err(_) if rules.requires(SASL) => Some(ErrorCode::SessionClosedRequireSaslAuth),
            Err(_) => (!rules.keeps_failed_sasl_clients).then_some(ErrorCode::AuthFailed),
        };
        connection.output.bytes().put_frame(|out| {
            ReplyHeader { xid, zxid: Zxid(0), err: error.map_or(0, ErrorCode::code) }.encode(out);
            out.put_buffer(outcome.as_ref().ok().and_then(Option::as_deref));
        });
        match (&outcome, error) {
            (Ok(_), _) => {}
            (Err(why), None) => connection.complain(format_args!("SASL failed: {why}")),
            (Err(why), _) => connection.close_because(format_args!("SASL failed: {why}"), now),
        }
        outcome.is_ok()
    }

    /// Refuses and closes a connection that lacks an identity which the configuration demands.
    pub fn meets_requirement(&self, connection: &mut Connection, xid: i32, now: Moment) -> bool {
        let is_met = self.rules.auth.admits(&connection.identity);
        if !is_met {
            connection.refuse(xid, Zxid(0), ErrorCode::SessionClosedRequireSaslAuth);
            connection.count_sent();
            let schemes = self.rules.auth.required_schemes.join(" or ");
            let why = format_args!("it has not authenticated, and this server requires {schemes}");
            connection.close_because(why, now);
        }
        is_met
    }
}

fn grant(connection: &mut Connection, proved: Credential, is_super: bool) -> Proved<()> {
    if name_of(&proved).len() > MAX_USER_BYTES {
        return Err("the user name is over 1,024 bytes".into());
    }
    let gained = is_super.then(Credential::of_super_user);
    for credential in gained.into_iter().chain([proved]) {
        if connection.identity.credentials.contains(&credential) {
            continue;
        }
        if connection.identity.credentials.len() == MAX_CREDENTIALS {
            return Err("a connection may hold at most 256 identities".into());
        }
        Rc::make_mut(&mut connection.identity).credentials.push(credential);
    }
    Ok(())
}

pub(super) fn identities_size(who: &Identity) -> usize {
    let held = who.credentials.iter().map(|held| 8 + held.scheme.len() + name_of(held).len());
    12 + IP.len() + java_address(who.address).len() + held.sum::<usize>()
}

/// Appends the body of whoAmI's reply, which takes [`identities_size`] bytes.
pub(super) fn encode_identities(who: &Identity, out: &mut Vec<u8>) {
    out.put_int(1 + who.credentials.len() as i32);
    out.put_str(IP);
    out.put_str(&java_address(who.address));
    for credential in &who.credentials {
        out.put_str(&credential.scheme);
        out.put_str(name_of(credential));
    }
}
