//! What a workload may ask of a reply, and what it makes of an error.

use ringkeeper_protocol::{DecodeError, ErrorCode, Reader, Stat, client};

use crate::failure::{Violation, violation};

/// Room for a list of ten million children.
pub const MAX_REPLY_BYTES: usize = 256 << 20;

impl From<client::Violation> for Violation {
    fn from(violation: client::Violation) -> Violation {
        Violation(violation.to_string())
    }
}

impl From<DecodeError> for Violation {
    fn from(error: DecodeError) -> Violation {
        client::Violation::from(error).into()
    }
}

/// A server's answer to one step of a script.
pub struct Reply<'a> {
    pub error: Option<ErrorCode>,
    body: Reader<'a>,
}

impl<'a> Reply<'a> {
    #[inline]
    pub fn new(client::Reply { error, body, .. }: client::Reply<'a>) -> Self {
        Reply { error, body }
    }

    /// The error, if a correct server may give it under stress and a later try may succeed.
    pub fn passing_error(&self) -> Option<ErrorCode> {
        use ErrorCode::*;
        self.error.filter(|error| {
            matches!(
                error,
                ConnectionLoss
                    | OperationTimeout
                    | RequestTimeout
                    | SessionExpired
                    | SessionMoved
                    | UnknownSession
                    | ThrottledOp
            )
        })
    }

    /// Fails unless the request succeeded. `path` is for the message.
    #[inline]
    pub fn succeeded(&self, path: &str) -> anyhow::Result<()> {
        self.error.map_or(Ok(()), |error| refusal(error, path))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Violation> {
        Ok(self.body.buffer()?.unwrap_or_default())
    }

    #[inline]
    pub fn stat(&mut self) -> Result<Stat, Violation> {
        Ok(Stat::decode(&mut self.body)?)
    }

    /// The length of a list, whose names follow as [`Reply::bytes`].
    pub fn count(&mut self) -> Result<usize, Violation> {
        Ok(self.body.int()?.max(0) as usize)
    }
}

#[cold]
fn refusal(error: ErrorCode, path: &str) -> anyhow::Result<()> {
    use ErrorCode::*;
    match error {
        AuthFailed | SessionClosedRequireSaslAuth => {
            anyhow::bail!("the server requires a login; give --client-configuration")
        }
        NoAuth | InvalidAcl | QuotaExceeded | NotReadOnly | EphemeralOnLocalSession => {
            anyhow::bail!(
                "the server refused {path:?} with {error:?}; end the connect string with a path where \
             anyone may create nodes of any kind"
            )
        }
        _ => violation!("a request on {path:?} that must succeed got {error:?}"),
    }
}
