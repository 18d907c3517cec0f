//! The listed members: when to dial each, and whether a caller is the one that it claims to be.
//!
//! Dialling a listed address shows who answers, but a call shows nothing. So a first call is only
//! a knock. The member dials the address that it lists for the caller and echoes the knock's token,
//! which was sent nowhere but to its own listed address. That second connection is the link.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use ringkeeper_storage::membership::{Endpoint, MemberId};

use crate::cluster::preamble::{Answer, Call};
use crate::time::{Moment, millis};

const REDIAL_INTERVAL: Duration = millis(100);
/// The member with the higher id knocks first, so that two seldom call each other back at once.
const LOWER_ID_DELAY: Duration = millis(700);
/// Of unanswered calls to one member, so that knocks cannot use up the descriptors.
const MAX_CALLS: usize = 4;
/// After this long, a promised call is taken to be going elsewhere.
const CALL_BACK_PATIENCE: Duration = Duration::from_secs(2);

/// One listed member, and the state of calling it.
struct Target {
    endpoint: Endpoint,
    /// Changes with each link, so that no call which was under way can replace that link.
    token: u64,
    /// The token of a knock that has yet to be called back.
    echo: Option<u64>,
    promised_since: Option<Moment>,
    next_attempt: Moment,
    /// Picks among a name's addresses, so that each gets its turn.
    attempts: usize,
    is_resolving: bool,
}

/// A call to make, once the address is known.
pub struct Attempt {
    pub endpoint: Endpoint,
    pub number: usize,
    pub call: Call,
}

/// Every other listed member, by id.
pub struct Targets {
    me: MemberId,
    by_id: BTreeMap<MemberId, Target>,
    entropy: StdRng,
}

fn first_delay(me: MemberId, member: MemberId) -> Duration {
    if me > member { Duration::ZERO } else { LOWER_ID_DELAY }
}

impl Targets {
    pub fn new(me: MemberId, entropy: StdRng) -> Self {
        Targets { me, by_id: BTreeMap::new(), entropy }
    }

    pub fn list(&mut self, members: Vec<(MemberId, Endpoint)>, now: Moment) {
        self.by_id.retain(|id, target| members.contains(&(*id, target.endpoint.clone())));
        for (id, endpoint) in members {
            self.by_id.entry(id).or_insert_with(|| Target {
                endpoint,
                token: self.entropy.gen_range(1..u64::MAX),
                echo: None,
                promised_since: None,
                next_attempt: now + first_delay(self.me, id),
                attempts: 0,
                is_resolving: false,
            });
        }
    }

    pub fn endpoint(&self, member: MemberId) -> Option<&Endpoint> {
        self.by_id.get(&member).map(|target| &target.endpoint)
    }

    /// Whether [`Self::answer`] would accept it now.
    pub fn is_call_back(&self, from: MemberId, call: Call) -> bool {
        self.by_id.get(&from).is_some_and(|target| call.echo == Some(target.token))
    }

    /// A wrong echo is never called back, or two members could bounce a stranger's knock for ever.
    pub fn answer(&mut self, from: MemberId, call: Call) -> Answer {
        let Some(target) = self.by_id.get_mut(&from) else { return Answer::Unlisted };
        match call.echo {
            Some(echo) if echo == target.token => Answer::Accepted,
            Some(_) => Answer::Refused,
            None => {
                target.echo = Some(call.token);
                Answer::CallingBack
            }
        }
    }

    /// `member` has answered a knock. Returns whether it has long promised a call that never came.
    pub fn promised(&mut self, member: MemberId, now: Moment) -> bool {
        let since = self.by_id.get_mut(&member).map(|it| *it.promised_since.get_or_insert(now));
        since.is_some_and(|since| now - since > CALL_BACK_PATIENCE)
    }

    /// Whether a link to `member` has come up since `call` was made.
    pub fn is_outdated(&self, member: MemberId, call: Call) -> bool {
        self.by_id.get(&member).is_none_or(|target| target.token != call.token)
    }

    pub fn link_up(&mut self, member: MemberId) {
        if let Some(target) = self.by_id.get_mut(&member) {
            target.token = self.entropy.gen_range(1..u64::MAX);
            (target.echo, target.promised_since) = (None, None);
        }
    }

    pub fn link_down(&mut self, member: MemberId, now: Moment) {
        if let Some(target) = self.by_id.get_mut(&member) {
            target.next_attempt = now + first_delay(self.me, member);
        }
    }

    /// The members to dial now. Each awaits [`Self::attempt`]. `calls_to` gives the calls to a
    /// member that are unanswered, and `is_linked` whether it has a link.
    pub fn take_due(
        &mut self,
        calls_to: impl Fn(MemberId) -> Vec<Call>,
        is_linked: impl Fn(MemberId) -> bool,
        now: Moment,
    ) -> Vec<(MemberId, Endpoint)> {
        let mut due = Vec::new();
        for (&id, target) in self.by_id.iter_mut().filter(|(_, target)| !target.is_resolving) {
            let calls = calls_to(id);
            target.echo.take_if(|&mut echo| calls.iter().any(|call| call.echo == Some(echo)));
            // Even beside a link, since a member that has restarted knocks before that one is missed.
            let calls_back = target.echo.is_some() && calls.len() < MAX_CALLS;
            if calls_back || (now >= target.next_attempt && calls.is_empty() && !is_linked(id)) {
                target.is_resolving = true;
                due.push((id, target.endpoint.clone()));
            }
        }
        due
    }

    /// Returns `None` if the member has been listed anew since it was due.
    pub fn attempt(&mut self, member: MemberId, now: Moment) -> Option<Attempt> {
        let target = self.by_id.get_mut(&member).filter(|target| target.is_resolving)?;
        (target.is_resolving, target.attempts) = (false, target.attempts + 1);
        target.next_attempt = now + REDIAL_INTERVAL.max(first_delay(self.me, member));
        let call = Call { token: target.token, echo: target.echo.take() };
        Some(Attempt { endpoint: target.endpoint.clone(), number: target.attempts, call })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment::START;
    const LOW: MemberId = MemberId(1);
    const HIGH: MemberId = MemberId(2);

    fn listing(me: MemberId, other: MemberId) -> Targets {
        let mut targets = Targets::new(me, rand::SeedableRng::from_entropy());
        targets.list(vec![(other, Endpoint { host: "localhost".into(), port: 1 })], NOW);
        targets
    }

    fn next_call(targets: &mut Targets, unanswered: &[Call], is_linked: bool) -> Option<Call> {
        let (member, _) = targets.take_due(|_| unanswered.to_vec(), |_| is_linked, NOW).pop()?;
        Some(targets.attempt(member, NOW)?.call)
    }

    #[test]
    fn only_a_call_back_makes_a_link_and_only_once() {
        let (mut low, mut high) = (listing(LOW, HIGH), listing(HIGH, LOW));
        assert_eq!(next_call(&mut low, &[], false), None);
        let knock = next_call(&mut high, &[], false).unwrap();
        assert_eq!(low.answer(HIGH, knock), Answer::CallingBack);
        let call_back = next_call(&mut low, &[], false).unwrap();
        low.answer(HIGH, knock);
        assert_eq!(next_call(&mut low, &[call_back], false), None, "one call for one token");
        assert_eq!(high.answer(LOW, call_back), Answer::Accepted);
        high.link_up(LOW);
        assert_eq!(high.answer(LOW, call_back), Answer::Refused);
    }

    #[test]
    fn a_stranger_under_a_members_id_disturbs_nobody() {
        let (mut low, mut high) = (listing(LOW, HIGH), listing(HIGH, LOW));
        let knock = next_call(&mut listing(HIGH, LOW), &[], false).unwrap();
        assert_eq!(low.answer(MemberId(9), knock), Answer::Unlisted);
        assert_eq!(low.answer(HIGH, Call { echo: Some(knock.token), ..knock }), Answer::Refused);
        assert_eq!(low.answer(HIGH, knock), Answer::CallingBack);
        let call_back = next_call(&mut low, &[], true).unwrap();
        assert_eq!(high.answer(LOW, call_back), Answer::Refused);
        assert_eq!(next_call(&mut high, &[], true), None);
    }
}
