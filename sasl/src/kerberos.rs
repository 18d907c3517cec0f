//! SASL's GSSAPI mechanism (RFC 4752), from the options of Java's `Krb5LoginModule`.
//!
//! A keytab is read for each login, so one that has been replaced needs no restart.

use std::path::Path;
use std::sync::Arc;

pub use crate::gss::Name;
use crate::gss::{self, Context, Usage};
use crate::jaas::Section;
use crate::{Exchange, Outcome, Step};

/// The offer, and the choice, of no security layer.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];
/// In `dataDir`, since the library's own place may be read-only.
const REPLAY_CACHE: &str = "kerberos.rcache";

/// A server's principal, and where its keys are.
#[derive(Debug)]
pub struct Service {
    principal: String,
    /// `None` for the system's.
    keytab: Option<String>,
    replay_cache: String,
}

impl Service {
    /// Fails unless the keytab has a key for the principal.
    pub fn new(section: &Section, data_dir: &Path) -> Outcome<Arc<Service>> {
        let principal = section.option("principal").filter(|_| section.is_on("useKeyTab"));
        let principal = principal.ok_or("a server needs useKeyTab=true, keyTab and principal")?;
        let service = Service {
            principal: principal.into(),
            keytab: section.option("keyTab").map(Into::into),
            replay_cache: format!("file2:{}", data_dir.join(REPLAY_CACHE).display()),
        };
        service.context().map(|_| service.into())
    }

    fn context(&self) -> Outcome<Context> {
        let keytab = self.keytab.iter().map(|path| ("keytab", &**path));
        let store = Vec::from_iter(keytab.chain([("rcache", &*self.replay_cache)]));
        let own = Name::Principal(self.principal.clone());
        Context::new(Some(&own), Usage::Accept, &store)
            .map_err(|why| format!("cannot act as {}: {why}", self.principal))
    }

    /// With `purpose`, the caller must name just that as the identity that it asks for.
    pub fn accept(self: &Arc<Self>, purpose: Option<String>) -> Box<dyn Exchange> {
        let (context, caller, has_offered) = Default::default();
        Box::new(Acceptor { service: Arc::clone(self), purpose, context, caller, has_offered })
    }
}

/// The server's side.
struct Acceptor {
    service: Arc<Service>,
    purpose: Option<String>,
    context: Option<Context>,
    caller: Option<String>,
    has_offered: bool,
}

impl Exchange for Acceptor {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        let context = match &mut self.context {
            Some(context) => context,
            None if token.is_empty() => {
                return Err("it has a password, and this server takes only Kerberos".into());
            }
            None => self.context.insert(self.service.context()?),
        };
        if self.caller.is_none() {
            let refused = |why| format!("its Kerberos ticket is refused: {why}");
            let (answer, caller) = context.accept(token).map_err(refused)?;
            self.caller = caller;
            // There is no answer for a caller that has not asked the server to prove itself.
            if !answer.is_empty() || self.caller.is_none() {
                return Step::more(answer);
            }
        }
        if !std::mem::replace(&mut self.has_offered, true) {
            return Step::more(context.wrap(&NO_LAYER)?);
        }
        // Otherwise the identity asked for is ignored, so that nobody can act as another.
        match context.unwrap(token)?.split_first_chunk::<4>() {
            Some(([1, ..], asked))
                if self.purpose.as_ref().is_none_or(|it| it.as_bytes() == asked) =>
            {
                Ok(Step { reply: None, proved: self.caller.clone() })
            }
            Some(([1, ..], _)) => Err("its login was made for another connection".into()),
            _ => Err("it asks SASL to protect the traffic; use TLS for that".into()),
        }
    }
}

/// Who a caller is, and where its tickets come from.
#[derive(Debug)]
pub struct Caller {
    /// `None` for whoever has run `kinit`.
    principal: Option<String>,
    keytab: Option<String>,
    /// `None` for the user's own.
    cache: Option<String>,
}

impl Caller {
    pub fn new(section: &Section) -> Outcome<Arc<Caller>> {
        let option = |name| section.option(name).map(String::from);
        let (keytab, cache) = match (section.is_on("useKeyTab"), section.is_on("useTicketCache")) {
            // A cache of its own, so that the user's tickets are left alone.
            (true, _) if option("principal").is_some() => (
                option("keyTab").or(Some("/etc/krb5.keytab".into())),
                Some(format!("MEMORY:{:x}", rand::random::<u128>())),
            ),
            (_, true) => (None, option("ticketCache")),
            _ => {
                return Err(
                    "it needs useTicketCache=true, or useKeyTab=true, keyTab and principal".into(),
                );
            }
        };
        Ok(Caller { principal: option("principal"), keytab, cache }.into())
    }

    /// With its realm, if the file names a principal.
    pub(crate) fn principal(&self) -> Option<String> {
        let principal = self.principal.clone()?;
        Some(if principal.contains('@') {
            principal
        } else {
            format!("{principal}@{}", gss::default_realm()?)
        })
    }

    /// `purpose` is sent as the identity asked for. Empty, that is the caller's own.
    pub fn call(self: &Arc<Self>, target: Name, purpose: String) -> Box<dyn Exchange> {
        let (context, is_answered) = Default::default();
        Box::new(Initiator { caller: Arc::clone(self), target, purpose, context, is_answered })
    }

    fn context(&self) -> Outcome<Context> {
        let store = [("client_keytab", &self.keytab), ("ccache", &self.cache)];
        let store =
            Vec::from_iter(store.iter().filter_map(|(key, it)| Some((*key, it.as_deref()?))));
        Context::new(self.principal.clone().map(Name::Principal).as_ref(), Usage::Initiate, &store)
    }
}

/// The caller's side.
struct Initiator {
    caller: Arc<Caller>,
    target: Name,
    purpose: String,
    context: Option<Context>,
    /// The server has proved itself.
    is_answered: bool,
}

impl Exchange for Initiator {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        let (Name::Principal(target) | Name::Service(target)) = &self.target;
        let remedy = if self.caller.keytab.is_some() { "check the keytab" } else { "run kinit" };
        let failed = |why| format!("cannot log in to {target} by Kerberos: {why}");
        let context = match &mut self.context {
            Some(context) => context,
            None => self
                .context
                .insert(self.caller.context().map_err(|why| failed(format!("{why}; {remedy}")))?),
        };
        if !self.is_answered {
            let (token, goes_on) = context.initiate(&self.target, token).map_err(failed)?;
            self.is_answered = !goes_on;
            return Step::more(token);
        }
        if context.unwrap(token).map_err(failed)?.first().is_none_or(|layers| layers & 1 == 0) {
            return Err(failed("it demands that SASL protect the traffic".into()));
        }
        let choice = context.wrap(&[&NO_LAYER, self.purpose.as_bytes()].concat())?;
        Ok(Step { reply: Some(choice), proved: Some(target.clone()) })
    }
}

impl Drop for Initiator {
    /// The ticket may be for a key that the server no longer has, so the next login gets a new one.
    fn drop(&mut self) {
        let is_refused = self.context.take().is_some() && !self.is_answered;
        if let (true, Some(_), Some(cache)) = (is_refused, &self.caller.keytab, &self.caller.cache)
        {
            gss::destroy_cache(cache);
        }
    }
}
