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
        return finish(Load::start(label, spec, target, workload::redis_locks(spec, target))?);
    }
    Scratch::with(spec, target, |scratch| {
        let round = finish(scratch.start(label)?)?;
        scratch.verify()?;
        Ok(round)
    })
}

impl<'a> Scratch<'a> {
    /// Removes the node after `work`, however that ends.
    pub fn with<T>(
        spec: &Spec,
        target: &Target,
        work: impl FnOnce(&Scratch) -> Result<T>,
    ) -> Result<T> {
        let scratch = Scratch::create(spec, target)?;
        let result = work(&scratch);
        match (result, scratch.remove()) {
            (Err(first), Err(second)) => {
                progress::note(&format!("rkbench: {second:#}"));
                Err(first)
            }
            (result, removal) => removal.and(result),
        }
    }

    /// For a server that is thrown away with all its nodes.
    pub fn create(spec: &'a Spec, target: &'a Target) -> Result<Scratch<'a>> {
        let root = Admin::connect(target)?.create_unique(&format!("{}/rkbench-", target.chroot))?;
        Ok(Scratch { target, spec, root })
    }

    pub fn start(&self, label: &str) -> Result<Load> {
        progress::status(&format!("{label}: creating nodes"));
        let created =
            Admin::connect(self.target)?.create_all(workload::first_nodes(self.spec, &self.root));
        created.with_context(|| match self.spec.value_bytes {
            LARGE_VALUE_BYTES.. => "cannot create the nodes; is --value-size over jute.maxbuffer?",
            _ => "cannot create the nodes",
        })?;
        let sessions = workload::sessions(self.spec, self.target, &self.root);
        Load::start(label, self.spec, self.target, sessions)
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

    fn remove(&self) -> Result<()> {
        progress::status(&format!("removing {}", self.root));
        let mut first_failure = None;
        let result = loop {
            let attempt = Admin::connect(self.target).and_then(|mut it| it.delete_tree(&self.root));
            if attempt.is_ok()
                || first_failure.get_or_insert_with(Instant::now).elapsed() > CLEAN_UP_PATIENCE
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
