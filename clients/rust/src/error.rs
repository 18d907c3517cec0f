//! What can go wrong, and which failures are worth another try.

use crate::zk;

/// The result of a recipe's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A large write under which the connection breaks this many times is taken to be the cause.
const MAX_SENDS: usize = 10;
/// No server refuses data of this size.
const SMALL_DATA_BYTES: usize = 1024;

/// Why a recipe's operation failed. Most texts are the path concerned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The time allowed ran out.
    #[error("timed out waiting for {0}")]
    Timeout(String),
    /// A waiter's node is gone although its session lives.
    #[error("someone deleted {0} while it was waiting; try again")]
    Removed(String),
    /// The server's 31-bit counter for this parent has run out, so it no longer orders children.
    #[error(
        "{0} has used up its sequence numbers; delete it while it is idle, or use another path"
    )]
    SequenceExhausted(String),
    /// A server answers an oversized request by closing the connection.
    #[error(
        "the connection broke {MAX_SENDS} times while writing to {0}; \
         check that the data fits the server's jute.maxbuffer"
    )]
    Undeliverable(String),
    /// The evidence of whether a write took effect went with the session.
    #[error("the session expired during a write to {0}, which may or may not have taken effect")]
    OutcomeUnknown(String),
    /// TLS or the SASL login failed. The text says with which server, and why.
    #[error("{0}")]
    Refused(String),
    /// The server refused, or the session ended.
    #[error(transparent)]
    Client(#[from] zk::Error),
}

impl Error {
    /// Whether starting again, on a new session if need be, can succeed.
    pub fn is_transient(&self) -> bool {
        use zk::Error::{NoHosts, SessionExpired, Timeout};
        match self {
            Self::Client(SessionExpired | Timeout | NoHosts)
            | Self::Removed(_)
            | Self::Refused(_) => true,
            Self::Client(error) => is_interrupted(error),
            _ => false,
        }
    }
}

/// Whether the connection broke under a request, which may or may not have taken effect.
///
/// The client says `ConnectionLoss` only for an orderly close. A reset or a silent server is `Custom`.
pub fn is_interrupted(error: &zk::Error) -> bool {
    matches!(error, zk::Error::ConnectionLoss | zk::Error::SessionMoved | zk::Error::Custom(_))
}

/// Repeats a small request that is safe to repeat, until it is answered or the session ends.
///
/// This does not spin: the client holds requests back while it is disconnected.
pub(crate) async fn retry<T, F>(mut request: impl FnMut() -> F) -> Result<T, zk::Error>
where
    F: Future<Output = Result<T, zk::Error>>,
{
    loop {
        match request().await {
            Err(error) if is_interrupted(&error) => {}
            answer => return answer,
        }
    }
}

/// How often to send a write that carries `data`.
pub(crate) fn max_sends(data: &[u8]) -> usize {
    if data.len() <= SMALL_DATA_BYTES { usize::MAX } else { MAX_SENDS }
}

/// As [`retry`], for a write with the caller's data, which may be what breaks the connection.
pub(crate) async fn deliver<T, F>(
    path: &str,
    data: &[u8],
    mut request: impl FnMut() -> F,
) -> Result<Result<T, zk::Error>>
where
    F: Future<Output = Result<T, zk::Error>>,
{
    for _ in 0..max_sends(data) {
        match request().await {
            Err(error) if is_interrupted(&error) => {}
            answer => return Ok(answer),
        }
    }
    Err(Error::Undeliverable(path.to_owned()))
}

/// Turns "no such node" into `None`.
pub(crate) fn found<T>(answer: Result<T, zk::Error>) -> Result<Option<T>, zk::Error> {
    match answer {
        Err(zk::Error::NoNode) => Ok(None),
        other => other.map(Some),
    }
}
