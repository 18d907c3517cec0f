//! SCRAM-SHA-256 (RFC 7677), by which members that share a password both prove that they know it.

use std::sync::Arc;

use ringkeeper_tls::Secret;
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::ScramStoredPassword;
use rsasl::mechanisms::scram::{SCRAM_SHA256, tools};
use rsasl::prelude::*;
use rsasl::property::{AuthId, AuthzId};
use rsasl::validate::{Validate, Validation, ValidationError};
use sha2::{Digest, Sha256};

use crate::jaas::Users;
use crate::{Exchange, Outcome, Step};

/// The RFC's count.
const ITERATIONS: u32 = 4096;
const WRONG: &str = "the user or the password differs between QuorumLearner and QuorumServer";

/// The user and the purpose of a caller whose proof was right.
struct Proved;

impl Validation for Proved {
    type Value = (String, String);
}

/// Gives the library the keys that follow from a user's password.
struct Keys(Arc<Users>);

impl SessionCallback for Keys {
    fn callback(
        &self,
        _: &SessionData,
        context: &Context,
        request: &mut Request<'_>,
    ) -> Result<(), SessionError> {
        let password = context.get_ref::<AuthId>().and_then(|user| self.0.get(user));
        let Some(password) = password.map(Secret::expose) else { return Ok(()) };
        let (salt, mut salted) = (rand::random::<[u8; 16]>(), Default::default());
        tools::hash_password::<Sha256>(password.as_bytes(), ITERATIONS, &salt, &mut salted);
        let (client_key, server_key) = tools::derive_keys::<Sha256>(&salted);
        let stored_key = Sha256::digest(client_key);
        let keys = ScramStoredPassword::new(ITERATIONS, &salt, &stored_key, &server_key);
        request.satisfy::<ScramStoredPassword>(&keys).map(drop)
    }

    fn validate(
        &self,
        _: &SessionData,
        context: &Context,
        validate: &mut Validate<'_>,
    ) -> Result<(), ValidationError> {
        let text = |it: Option<&str>| it.unwrap_or_default().to_owned();
        validate.finalize::<Proved>((
            text(context.get_ref::<AuthId>()),
            text(context.get_ref::<AuthzId>()),
        ));
        Ok(())
    }
}

/// The side that was called.
struct Verifier {
    session: Session<Proved>,
    purpose: String,
}

/// The caller must name `purpose` as the identity that it asks for.
pub(crate) fn accept(users: &Arc<Users>, purpose: String) -> Outcome<Box<dyn Exchange>> {
    let config = SASLConfig::builder().with_defaults().with_callback(Keys(Arc::clone(users)));
    let session = config.and_then(|it| SASLServer::new(it).start_suggested(SCRAM_SHA256.mechanism));
    Ok(Box::new(Verifier { session: session.map_err(|why| why.to_string())?, purpose }))
}

impl Exchange for Verifier {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        let mut reply = Vec::new();
        let malformed = |_| "its login is not SCRAM-SHA-256; does it use Kerberos?";
        if self.session.step(Some(token), &mut reply).map_err(malformed)?.is_running() {
            return Step::more(reply);
        }
        match self.session.validation().ok_or(WRONG)? {
            (user, asked) if asked == self.purpose => {
                Ok(Step { reply: Some(reply), proved: Some(user) })
            }
            _ => Err("its login was made for another connection".into()),
        }
    }
}

/// The side that calls.
struct Prover {
    session: Session,
    steps: usize,
}

pub(crate) fn call(user: &str, password: &Secret, purpose: String) -> Outcome<Box<dyn Exchange>> {
    let config = SASLConfig::with_credentials(Some(purpose), user.into(), password.expose().into());
    let session =
        config.and_then(|it| SASLClient::new(it).start_suggested(&[SCRAM_SHA256.mechanism]));
    Ok(Box::new(Prover { session: session.map_err(|why| why.to_string())?, steps: 0 }))
}

impl Exchange for Prover {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        self.steps += 1;
        // An impostor would ask for few rounds to make its guessing cheap, or for billions.
        let fields = Vec::from_iter(token.split(|&byte| byte == b','));
        if self.steps == 2
            && !matches!(fields[..], [_, _, it] if it == format!("i={ITERATIONS}").as_bytes())
        {
            return Err("its challenge is not a member's".into());
        }
        let mut reply = Vec::new();
        match self.session.step((self.steps > 1).then_some(token), &mut reply) {
            Ok(State::Running) => Step::more(reply),
            Ok(State::Finished(_)) => Ok(Step { reply: None, proved: Some(String::new()) }),
            Err(SessionError::MutualAuthenticationFailed) => Err(WRONG.into()),
            Err(why) => Err(why.to_string()),
        }
    }
}
