//! The generator's own record of a lock, against which the server's grants are checked.

use std::time::Instant;

use crate::failure::{Violation, check, violation};

/// A ticket is the sequence number of a contender's node. It is entered once its create has been
/// answered and struck out before its delete is sent, so its node exists all the while.
#[derive(Default)]
pub struct Ledger {
    /// Sorted, and including the holder's.
    tickets: Vec<u64>,
    holder: Option<u64>,
    last_granted: Option<u64>,
    released_at: Option<Instant>,
}

impl Ledger {
    pub fn enter(&mut self, ticket: u64) -> Result<(), Violation> {
        let Err(place) = self.tickets.binary_search(&ticket) else {
            violation!("mutual exclusion is broken: two sessions have ticket {ticket}");
        };
        if let Some(last) = self.last_granted {
            check!(ticket > last, "fairness is broken: ticket {last} got the lock before {ticket}");
        }
        self.tickets.insert(place, ticket);
        Ok(())
    }

    /// Returns when the previous holder let go, if it did so on purpose.
    pub fn grant(&mut self, ticket: u64) -> Result<Option<Instant>, Violation> {
        if let Some(holder) = self.holder {
            violation!(
                "mutual exclusion is broken: ticket {ticket} got the lock while {holder} held it"
            );
        }
        let first = self.tickets[0];
        check!(first == ticket, "fairness is broken: ticket {ticket} got the lock before {first}");
        (self.holder, self.last_granted) = (Some(ticket), Some(ticket));
        Ok(self.released_at.take())
    }

    pub fn release(&mut self, ticket: u64, now: Instant) {
        self.strike_out(ticket);
        self.released_at = Some(now);
    }

    pub fn strike_out(&mut self, ticket: u64) {
        self.tickets.retain(|&other| other != ticket);
        self.holder.take_if(|holder| *holder == ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `+n` (enter), `!n` (grant) and `-n` (release), and returns the first complaint.
    fn run(script: &str) -> Result<(), String> {
        let mut ledger = Ledger::default();
        for step in script.split(' ') {
            let ticket = step[1..].parse().unwrap();
            match &step[..1] {
                "+" => ledger.enter(ticket).map_err(|it| it.0)?,
                "!" => drop(ledger.grant(ticket).map_err(|it| it.0)?),
                _ => ledger.release(ticket, Instant::now()),
            }
        }
        Ok(())
    }

    #[test]
    fn grants_in_ticket_order_pass_whatever_order_the_creates_are_answered_in() {
        assert_eq!(run("+2 +1 !1 +3 -1 !2 -2 +4 -3 !4"), Ok(()));
    }

    #[test]
    fn each_kind_of_violation_is_named() {
        for (script, kind) in [
            ("+1 +2 !1 !2", "mutual exclusion"),
            ("+1 +1", "mutual exclusion"),
            ("+1 +2 !2", "fairness"),
            ("+2 !2 -2 +1", "fairness"),
            ("+1 !1 -1 +1", "fairness"),
        ] {
            assert!(run(script).unwrap_err().starts_with(kind), "{script}");
        }
    }
}
