//! SASL on a link: whether a call needs a login, and the steps of one.
//!
//! The member that was called answers a call back with `LogIn`. Tokens then go to and fro, and
//! only after those does it say whether it accepts the call.

use ringkeeper_sasl::{Outcome, Step, Taken, Turn};
use ringkeeper_storage::membership::MemberId;

use super::link::{Broken, Link, Login};
use crate::cluster::preamble::Preamble;
use crate::config::PeerSasl;
use crate::io::{Io, Socket, Task};

/// This member's rules, and the numbering of its steps.
pub(super) struct Logins {
    rules: Option<PeerSasl>,
    steps: u64,
}

fn purpose(from: MemberId, to: MemberId) -> String {
    format!("server {from} to server {to}")
}

fn failed(why: String) -> Broken {
    Broken::Refused(format!("SASL failed: {why}"))
}

impl Logins {
    pub fn new(rules: Option<PeerSasl>) -> Self {
        Logins { rules, steps: 0 }
    }

    pub fn logs_in(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.logs_in)
    }

    /// Refuses a caller that offers too little, or more than this member can take.
    pub fn check_offer(&self, theirs: Preamble) -> Result<(), Broken> {
        let why = match (&self.rules, theirs.logs_in) {
            (None, true) => {
                "logs in by SASL; set quorum.auth.enableSasl=true on every member first"
            }
            (Some(PeerSasl { is_required: true, .. }), false) => {
                "does not log in by SASL; set quorum.auth.learnerRequireSasl=true there"
            }
            _ => return Ok(()),
        };
        Err(Broken::Refused(format!("server {} {why}", theirs.from)))
    }

    fn rules(&self) -> Outcome<&PeerSasl> {
        self.rules.as_ref().ok_or("it asks for a login that was not offered".into())
    }

    /// Begins to judge the caller that has sent `call`.
    pub fn accept<S>(&self, link: &mut Link<S>, call: Preamble) -> Result<(), Broken> {
        let exchange = self.rules().and_then(|it| it.members.accept(purpose(call.from, call.to)));
        (link.login, link.held_call) = (Login::AwaitsToken(exchange.map_err(failed)?), Some(call));
        Ok(())
    }

    /// Begins to log in to the member at `host`, which has sent `answer`.
    pub fn call<I: Io>(
        &mut self,
        link: &mut Link<I::Socket>,
        (answer, host): (Preamble, &str),
        io: &mut I,
    ) -> Result<(), Broken> {
        let exchange =
            self.rules().and_then(|it| it.members.call(host, purpose(answer.to, answer.from)));
        self.send_away(link, Turn(exchange.map_err(failed)?, Vec::new()), io)
    }

    /// Passes the other side's token on, once that has arrived.
    pub fn take_token<I: Io>(
        &mut self,
        link: &mut Link<I::Socket>,
        io: &mut I,
    ) -> Result<(), Broken> {
        if let Login::AwaitsToken(_) = link.login
            && let Some(token) = link.take_token()?
            && let Login::AwaitsToken(exchange) =
                std::mem::replace(&mut link.login, Login::NotBegun)
        {
            self.send_away(link, Turn(exchange, token), io)?;
        }
        Ok(())
    }

    fn send_away<I: Io>(
        &mut self,
        link: &mut Link<I::Socket>,
        turn: Turn,
        io: &mut I,
    ) -> Result<(), Broken> {
        self.steps += 1;
        link.login = Login::Away(self.steps);
        io.start(Task::LogIn(self.steps, turn)).map_err(|why| failed(why.to_string()))
    }

    /// Acts on a step that has come back. `host` is where the other side is listed.
    pub fn resume<S: Socket>(
        &self,
        link: &mut Link<S>,
        Taken(exchange, step): Taken,
        host: &str,
    ) -> Result<(), Broken> {
        let Step { reply, proved } = step.map_err(failed)?;
        if let (Some(caller), Some(_)) = (&proved, link.held_call) {
            self.rules().and_then(|it| it.members.authorise(caller, host)).map_err(failed)?;
        }
        reply.inspect(|token| link.put_token(token));
        link.login = if proved.is_some() { Login::Done } else { Login::AwaitsToken(exchange) };
        Ok(())
    }
}
