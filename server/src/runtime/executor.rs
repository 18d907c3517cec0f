//! The only module that names glommio: it runs each core's one long-lived task, and parks it.
//!
//! Cores are not pinned, so that servers sharing a machine never pile onto the same CPU.

use std::io;
use std::time::Duration;

use crossbeam_channel::Sender;
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use glommio::timer::sleep;
use glommio::{LocalExecutorBuilder, Placement};

use super::core::Core;

/// glommio's smallest. The log has a ring of its own, so these buffers are never used.
const IO_MEMORY_BYTES: usize = 64 << 10;

/// A core that has had work this recently sleeps in its own poller. Parking the executor takes a
/// memory barrier on every CPU and several system calls, which a commit would pay each time.
const IDLE_AFTER: Duration = Duration::from_millis(200);

/// glommio-ng 0.12 can park with a task that is ready to run: it takes a timer that completes just
/// before it runs its tasks for a sign that there are none. Its preemption timer does that whenever
/// the thread is off the CPU for 100 ms, and a single task has no use for preemption.
const NEVER_PREEMPT: Duration = Duration::from_secs(365 * 24 * 3600);
/// Any other timer can do it too, by a narrow race. So a park is short, and has a second timer
/// that wakes the executor if the first wake-up was lost.
const LONGEST_PARK: Duration = Duration::from_secs(1);
const SECOND_TIMER_DELAY: Duration = Duration::from_millis(50);

/// Starts a core's thread. It reports on `started`, and calls `fail` if it ever has to stop.
pub fn spawn(
    index: usize,
    started: Sender<Result<(), String>>,
    build: impl FnOnce() -> io::Result<Core> + Send + 'static,
    fail: impl FnOnce(String) + Send + 'static,
) -> io::Result<()> {
    let body = move || {
        let executor = LocalExecutorBuilder::new(Placement::Unbound)
            .io_memory(IO_MEMORY_BYTES)
            .preempt_timer(NEVER_PREEMPT)
            .make();
        let _ = started.send(executor.as_ref().map(drop).map_err(ToString::to_string));
        if let Ok(executor) = executor {
            let Err(error) = executor.run(async { drive(&mut build()?).await });
            fail(error.to_string());
        }
    };
    std::thread::Builder::new().name(format!("core-{index}")).spawn(body).map(drop)
}

async fn drive(core: &mut Core) -> Result<std::convert::Infallible, Box<dyn std::error::Error>> {
    let poller = PollableFd::new(core.poller_fd())?;
    let mut is_idle = false;
    loop {
        let mut timeout = core.prepare_to_park();
        if is_idle && timeout > IDLE_AFTER {
            let timer = async |delay| {
                sleep(timeout.min(LONGEST_PARK) + delay).await;
                Ok(())
            };
            poller.readable().or(timer(Duration::ZERO)).or(timer(SECOND_TIMER_DELAY)).await?;
            timeout = Duration::ZERO;
        }
        is_idle = !core.wait(timeout.min(IDLE_AFTER))? && timeout > IDLE_AFTER;
        core.turn()?;
    }
}
