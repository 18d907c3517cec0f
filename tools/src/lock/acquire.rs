//! Getting the lock within the time allowed, and telling apart the ways in which that can fail.

use std::time::Duration;

use ringkeeper_recipes::zk::SessionState;
use ringkeeper_recipes::{Error, FairLock, Guard, Keeper, ReadWriteLock};
use tokio::time::{sleep, timeout};

use super::plan::{Mode, Plan};
use super::{MISUSE, REFUSED, UNREACHABLE};
use crate::failure::{At, Failure, Outcome, TIMEOUT};

/// How long after its timeout a waiter may take to leave the queue.
const TIME_TO_LEAVE: Duration = Duration::from_millis(400);
/// A timeout of zero means one try, and the servers get this long to answer it.
const TIME_FOR_ONE_TRY: Duration = Duration::from_secs(5);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub fn time_to_close(is_stranded: bool) -> Duration {
    if is_stranded { Duration::from_millis(50) } else { Duration::MAX }
}

fn no_answer(plan: &Plan) -> Failure {
    let (servers, path) = (&plan.options.servers, &plan.path);
    let why =
        format!("Timed out: {servers} did not answer in time, so {path} may or may not be free");
    Failure::new(why).with_code("ConnectionLoss").with_status(UNREACHABLE)
}

/// Whatever the servers do, `work` ends when the plan's time is over.
async fn bounded<T>(plan: &Plan, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let limit = match plan.timeout {
        None => Duration::MAX,
        Some(Duration::ZERO) => TIME_FOR_ONE_TRY,
        Some(limit) => limit.saturating_add(TIME_TO_LEAVE),
    };
    let left = limit.saturating_sub(plan.started.elapsed());
    timeout(left, work).await.unwrap_or_else(|_| Err(no_answer(plan)))
}

pub async fn connect(plan: &Plan) -> Outcome<Keeper> {
    let keeper =
        bounded(plan, crate::connect::connect(&plan.options)).await.map_err(|failure| {
            let status = match failure.code {
                Some("ConnectionLoss") => UNREACHABLE,
                Some("AuthFailed") => REFUSED,
                _ => MISUSE,
            };
            failure.with_status(status)
        })?;
    Ok(keeper.with_acl(&plan.acl))
}

pub fn refusal<T>(error: Error, plan: &Plan) -> Outcome<T> {
    Err::<T, _>(error).at(&plan.path).map_err(|failure| failure.with_status(REFUSED))
}

/// It joins the queue again if its session is lost meanwhile.
pub async fn lock(keeper: &Keeper, plan: &Plan, mode: Mode) -> Outcome<Guard> {
    let Plan { path, label, .. } = plan;
    let sides = ReadWriteLock::new(keeper, path).with_label(label);
    let mutex = FairLock::new(keeper, path).with_label(label);
    let attempts = async {
        loop {
            let left =
                plan.timeout.map_or(Duration::MAX, |it| it.saturating_sub(plan.started.elapsed()));
            let acquired = match mode {
                Mode::Mutex => mutex.acquire_within(left).await,
                Mode::Read => sides.read_within(left).await,
                Mode::Write => sides.write_within(left).await,
            };
            match acquired {
                Ok(guard) => return Ok(guard),
                Err(Error::Timeout(_)) => break,
                Err(error) if error.is_transient() => sleep(RETRY_PAUSE).await,
                Err(error) => return refusal(error, plan),
            }
        }
        if !keeper.client().await.is_ok_and(|it| it.state() == SessionState::SyncConnected) {
            return Err(no_answer(plan));
        }
        let why = format!("Timed out waiting for the lock {path}; rkcli locks shows who has it");
        Err(Failure::new(why).with_code(TIMEOUT).with_status(plan.busy_status))
    };
    bounded(plan, attempts).await
}
