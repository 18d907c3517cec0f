//! The node that a run works under.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::Admin;
use crate::engine::Load;
use crate::report::Round;
use crate::spec::Spec;
use crate::target::{Dialect, Target};
use crate::{progress, workload};

/// How long cleaning up waits for a cluster that is electing a leader.
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A server closes the connection without a word on a request a little larger, by default.
const LARGE_VALUE_BYTES: usize = 1_000_000;

/// Keeps a run's nodes apart from the user's, so that they can all be removed.
pub struct Scratch<'a> {
    target: &'a Target,
    spec: &'a Spec,
    root: String,
}

/// Runs one load from set-up to clean-up. `finish` waits for it, and may disturb it meanwhile.
pub fn measure(
    label: &str,
    spec: &Spec,
    target: &Target,
    finish: impl FnOnce(Load) -> Result<Round>,
) -> Result<Round> {
    if target.dialect == Dialect::Redis {
        let drivers = workload::redis_locks(spec, target).into_iter().enumerate().collect();
        return finish(Load::start(label, spec, target, ("", drivers))?);
    }
    Scratch::with(spec, target, |scratch| {
        let round = finish(scratch.start(label)?)?;
        round.failure.is_none().then(|| scratch.verify()).transpose()?;
        Ok(round)
    })
}

impl<'a> Scratch<'a> {
    /// Removes the node after `work`, however that ends. If that fails, the figures still stand.
    pub fn with(
        spec: &Spec,
        target: &Target,
        work: impl FnOnce(&Scratch) -> Result<Round>,
    ) -> Result<Round> {
        let scratch = Scratch::create(spec, target)?;
        let result = work(&scratch);
        // The servers have had their time already.
        let has_failed = result.as_ref().is_ok_and(|round| round.failure.is_some());
        let patience = if has_failed { Duration::ZERO } else { CLEAN_UP_PATIENCE };
        let Err(left) = scratch.remove(patience) else { return result };
        progress::note(&format!("rkbench: {left:#}"));
        let failure = "no server could be reached after the run".into();
        result.map(|round| Round { failure: round.failure.or(Some(failure)), ..round })
    }

    /// For a server that is thrown away with all its nodes.
    pub fn create(spec: &'a Spec, target: &'a Target) -> Result<Scratch<'a>> {
        let root = Admin::connect(target)?.create_unique(&format!("{}/rkbench-", target.chroot))?;
        Ok(Scratch { target, spec, root })
    }

    pub fn start(&self, label: &str) -> Result<Load> {
        progress::status(&format!("{label}: creating nodes"));
        let mut admin = Admin::connect(self.target)?;
        // A contender whose node is too large would only lose its connection, over and over.
        let payload = self
            .spec
            .model
            .as_ref()
            .map_or(self.spec.value_bytes, |it| it.locks.payload.0.max(it.data.payload.0));
        let trial = (payload >= LARGE_VALUE_BYTES)
            .then(|| (format!("{}/trial", self.root), vec![0; payload]));
        let created =
            admin.create_all(trial.into_iter().chain(workload::first_nodes(self.spec, &self.root)));
        drop(admin);
        created.with_context(|| match payload {
            LARGE_VALUE_BYTES.. => "cannot create the nodes; is their size over jute.maxbuffer?",
            _ => "cannot create the nodes",
        })?;
        let sessions = workload::sessions(self.spec, self.target, &self.root, 0);
        Load::start(label, self.spec, self.target, (&self.root, sessions))
    }

    /// Checks what a finite workload has left.
    pub fn verify(&self) -> Result<()> {
        match self.spec.workload.is_finite() {
            true => self.verify_with(&mut Admin::connect(self.target)?),
            false => Ok(()),
        }
    }

    pub fn verify_with(&self, admin: &mut Admin) -> Result<()> {
        admin.sync()?;
        workload::verify(self.spec, &self.root, admin)
    }

    fn remove(&self, patience: Duration) -> Result<()> {
        progress::status(&format!("removing {}", self.root));
        let mut first_failure = None;
        let result = loop {
            let attempt = Admin::connect(self.target).and_then(|mut it| it.delete_tree(&self.root));
            if attempt.is_ok()
                || first_failure.get_or_insert_with(Instant::now).elapsed() >= patience
            {
                break attempt;
            }
            thread::sleep(RETRY_PAUSE);
        };
        progress::status("");
        result
            .with_context(|| format!("nodes are left; remove them with `deleteall {}`", self.root))
    }
}
