//! Logins between members, from the `QuorumServer` and `QuorumLearner` sections.
//!
//! Each login names its purpose: the two members, in order. So one cannot be passed on to a third
//! member, or turned back on the one that made it.

use std::path::Path;
use std::sync::Arc;

use crate::jaas::{Section, Users};
use crate::kerberos::{Caller, Name, Service};
use crate::names::Principal;
use crate::{Credentials, Exchange, Outcome, scram};

/// What one member needs for both ends of a link.
#[derive(Debug)]
pub enum Members {
    Passwords {
        users: Arc<Users>,
        user: String,
        password: ringkeeper_tls::Secret,
    },
    Kerberos {
        service: Arc<Service>,
        caller: Arc<Caller>,
        /// The caller's, whose name and realm all members share.
        principal: String,
        /// What the others' `QuorumServer` sections name, with `_HOST` for the host.
        target: String,
    },
}

impl Members {
    pub fn new(
        [server, learner]: [Section; 2],
        target: String,
        data_dir: &Path,
    ) -> Outcome<Members> {
        let in_learner = |why| format!("the learner's section: {why}");
        match (server.is_kerberos, Credentials::of(&learner).map_err(in_learner)?) {
            (true, Credentials::Kerberos(caller)) => {
                let service = Service::new(&server, data_dir)?;
                let has_host = |it: &String| Principal::parse(it).is_ok_and(|it| it.host.is_some());
                let principal = caller.principal().filter(has_host);
                let why = || in_learner("its principal must be written name/host@REALM".into());
                Ok(Members::Kerberos {
                    service,
                    principal: principal.ok_or_else(why)?,
                    caller,
                    target,
                })
            }
            (false, Credentials::Password { .. }) if server.users.is_empty() => {
                Err("the server's section lists nobody; add user_NAME=\"PASSWORD\"".into())
            }
            (false, Credentials::Password { user, password }) => {
                Ok(Members::Passwords { users: server.users.into(), user, password })
            }
            _ => Err("one section uses Kerberos and the other a password; make them alike".into()),
        }
    }

    pub fn call(&self, host: &str, purpose: String) -> Outcome<Box<dyn Exchange>> {
        match self {
            Members::Passwords { user, password, .. } => scram::call(user, password, purpose),
            Members::Kerberos { caller, target, .. } => {
                let target = target.replace("_HOST", &host.to_lowercase());
                Ok(caller.call(Name::Principal(target), purpose))
            }
        }
    }

    pub fn accept(&self, purpose: String) -> Outcome<Box<dyn Exchange>> {
        match self {
            Members::Passwords { users, .. } => scram::accept(users, purpose),
            Members::Kerberos { service, .. } => Ok(service.accept(Some(purpose))),
        }
    }

    /// Anyone in a realm can get a ticket for a member, so a caller must also be a member's
    /// principal: this one's own, or the same for `host`, at which the caller is listed.
    pub fn authorise(&self, proved: &str, host: &str) -> Outcome<()> {
        let Members::Kerberos { principal, .. } = self else { return Ok(()) };
        let host = host.to_lowercase();
        let due = Principal { host: Some(&host), ..Principal::parse(principal)? };
        let is_due = proved == principal || Principal::parse(proved)? == due;
        is_due.then_some(()).ok_or_else(|| {
            let Principal { service, realm, .. } = due;
            format!(
                "it is {proved:?}, and the member at its address would be {service}/{host}@{realm}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jaas;

    fn member(known: &str, own: &str) -> Members {
        let text = format!(
            r#"S {{ Digest required user_m="{known}"; }}; L {{ Digest required username="m" password="{own}"; }};"#
        );
        let sections = ["S", "L"].map(|name| jaas::parse(&text, name).unwrap().unwrap());
        Members::new(sections, String::new(), Path::new("")).unwrap()
    }

    /// Runs a login to its end, changing the server's tokens on their way.
    fn log_in(
        from: &Members,
        to: &Members,
        purposes: [&str; 2],
        change: fn(String) -> String,
    ) -> Outcome<()> {
        let (mut caller, mut called) =
            (from.call("", purposes[0].into())?, to.accept(purposes[1].into())?);
        let (mut token, mut proved) = (Vec::new(), None);
        while let Some(reply) = caller.step(&token)?.reply {
            let step = called.step(&reply)?;
            (token, proved) =
                (change(String::from_utf8(step.reply.unwrap()).unwrap()).into(), step.proved);
        }
        assert_eq!(proved.unwrap(), "m");
        Ok(())
    }

    #[test]
    fn both_sides_prove_the_password_for_one_purpose() {
        let (good, same) = (member("pä\u{a0}ss", "pä\u{a0}ss"), ["1 to 2"; 2]);
        log_in(&good, &good, same, |it| it).unwrap();
        let refusal = |to, purposes, change| log_in(&good, to, purposes, change).unwrap_err();
        let other = member("other", "other");
        assert!(refusal(&other, same, |it| it).contains("password differs"));
        assert!(refusal(&good, ["1 to 2", "2 to 1"], |it| it).contains("another connection"));
        assert!(refusal(&good, same, |it| it.replace("i=4096", "i=1")).contains("not a member's"));
        let forge =
            |it: String| if it.starts_with("v=") { format!("v={}=", "A".repeat(43)) } else { it };
        assert!(refusal(&good, same, forge).contains("password differs"));
    }
}
