//! A client's login, as frames of ZooKeeper's protocol. Its owner moves them.

use std::sync::Arc;

use ringkeeper_protocol::{Reader, ReplyHeader, Request};
use ringkeeper_tls::Secret;

use crate::jaas::Section;
use crate::kerberos::{Caller, Name};
use crate::{Exchange, Outcome, digest_md5};

/// What a caller logs in with.
#[derive(Clone, Debug)]
pub enum Credentials {
    /// For DIGEST-MD5.
    Password {
        user: String,
        password: Secret,
    },
    Kerberos(Arc<Caller>),
}

impl Credentials {
    pub(crate) fn of(section: &Section) -> Outcome<Credentials> {
        match (section.is_kerberos, section.option("username"), section.option("password")) {
            (true, ..) => Caller::new(section).map(Credentials::Kerberos),
            (_, Some(user), Some(password)) => Ok(Credentials::Password {
                user: user.into(),
                password: password.to_owned().into(),
            }),
            _ => Err("it needs a username and a password".into()),
        }
    }
}

/// One login, which follows the handshake and comes before any request.
pub struct Login {
    exchange: Box<dyn Exchange>,
    replies: usize,
    is_satisfied: bool,
}

impl Login {
    pub(crate) fn new(credentials: &Credentials, server: Name) -> Login {
        let exchange = match credentials.clone() {
            Credentials::Password { user, password } => {
                Box::new(digest_md5::Response { user, password, proof: None })
            }
            Credentials::Kerberos(caller) => caller.call(server, String::new()),
        };
        Login { exchange, replies: 0, is_satisfied: false }
    }

    /// Takes the last reply, less its length, and returns the next frame to send, until the login
    /// is over. With Kerberos, the first call may wait for a KDC.
    pub fn next(&mut self, reply: Option<&[u8]>) -> Outcome<Option<Vec<u8>>> {
        let token = reply.map(token_in).transpose()?;
        self.replies += usize::from(reply.is_some());
        // A server that has no SASL says so with no token, and serves the client as anyone.
        if self.is_satisfied || (self.replies == 1 && token == Some(None)) {
            return Ok(None);
        }
        let step = self.exchange.step(token.flatten().unwrap_or_default())?;
        self.is_satisfied = step.proved.is_some();
        Ok(step.reply.map(|token| {
            let mut frame = Vec::new();
            Request::Sasl { token: Some(&token) }.encode_frame(0, &mut frame);
            frame
        }))
    }
}

fn token_in(reply: &[u8]) -> Outcome<Option<&[u8]>> {
    let (mut reader, malformed) =
        (Reader::new(reply), |why| format!("its reply is malformed: {why}"));
    match ReplyHeader::decode(&mut reader).map_err(malformed)?.err {
        0 => reader.buffer().map_err(malformed),
        _ => {
            Err("the server refused the SASL login; check the credentials, and see its log".into())
        }
    }
}
