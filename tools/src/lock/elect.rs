//! `rkcli elect`: standing in an election, and watching one.

use ringkeeper_recipes::{Keeper, LeaderLatch, Result, zk};
use serde_json::json;

use super::acquire::{RETRY_PAUSE, refusal};
use super::plan::Plan;
use super::signals::Signals;
use super::supervisor::LOCK_LOST;
use super::{run, unless_signalled};
use crate::failure::Outcome;
use crate::output::{Output, Reply};

/// Runs the command whenever this candidate leads, until it ends by itself.
pub async fn lead(keeper: &Keeper, plan: &Plan, signals: &Signals) -> Outcome<u8> {
    let latch = LeaderLatch::new(keeper, &plan.path, &plan.label);
    loop {
        let campaign = async { latch.lead().await.or_else(|error| refusal(error, plan)) };
        let guard = unless_signalled(signals, campaign).await?;
        match run(&guard, plan, signals).await {
            Err(lost) if lost.status == LOCK_LOST && !signals.has_asked_to_end() => {
                Output::new(false).note(&format!("{} Standing again.", lost.message))
            }
            outcome => return outcome,
        }
    }
}

/// Prints the leader's label, and if it `follows` each change, with an empty line for no leader.
pub async fn show(keeper: &Keeper, plan: &Plan, follows: bool) -> Outcome<u8> {
    let (latch, mut shown) = (LeaderLatch::new(keeper, &plan.path, ""), None);
    loop {
        let look =
            async { Result::<_>::Ok((watch(keeper, &plan.path).await?, latch.leader().await?)) };
        let (watcher, leader) = match look.await {
            Ok(found) => found,
            Err(error) if error.is_transient() => {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            Err(error) => return refusal(error, plan),
        };
        if shown.replace(leader.clone()).as_ref() != Some(&leader) {
            // A label is anyone's text, and must stay on its line.
            let line = leader.as_deref().unwrap_or_default().replace(['\n', '\r'], " ");
            Output::new(plan.options.json)
                .reply(Reply::new(json!({ "leader": leader })).line(line))?;
        }
        if !follows {
            return Ok(u8::from(leader.is_none()));
        }
        watcher.changed().await;
    }
}

/// Fires when a candidate comes or goes, or when the election's path is made.
async fn watch(keeper: &Keeper, path: &str) -> Result<zk::OneshotWatcher> {
    let client = keeper.client().await?;
    loop {
        match client.list_and_watch_children(path).await {
            Err(zk::Error::NoNode) => {}
            answer => return Ok(answer?.1),
        }
        if let (None, watcher) = client.check_and_watch_stat(path).await? {
            return Ok(watcher);
        }
    }
}
