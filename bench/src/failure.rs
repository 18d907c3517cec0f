//! The ways to fail that have an exit status of their own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// The server broke a guarantee, so none of its figures count.
#[derive(Debug, thiserror::Error)]
#[error("check failed: {0}")]
pub struct Violation(pub String);

impl Violation {
    pub const EXIT_STATUS: u8 = 3;
}

/// A run is worse than the saved one that it was compared with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Regression(pub String);

impl Regression {
    pub const EXIT_STATUS: u8 = 4;
}

/// A signal has ended the run.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    pub const EXIT_STATUS: u8 = 130;
}

/// Returns a [`Violation`].
macro_rules! violation {
    ($($message:tt)+) => {
        return Err($crate::failure::Violation(format!($($message)+)).into())
    };
}

/// Returns a [`Violation`] unless the condition holds.
macro_rules! check {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::failure::violation!($($message)+);
        }
    };
}

pub(crate) use {check, violation};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes Ctrl-C ask for a clean stop. A second one exits at once.
pub fn catch_signals() -> std::io::Result<()> {
    let status = Interrupted::EXIT_STATUS.into();
    flag::register_conditional_shutdown(SIGINT, status, INTERRUPTED.clone())?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn stop_if_interrupted() -> Result<(), Interrupted> {
    if INTERRUPTED.load(Ordering::Relaxed) { Err(Interrupted) } else { Ok(()) }
}
