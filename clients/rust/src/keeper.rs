//! A connection that outlives its sessions.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Security;
use crate::error::{Error, Result, deliver, found, retry};
use crate::relay::Relay;
use crate::zk::{
    self, Acl, Acls, Client, Connector, CreateMode, CreateOptions, SessionState, Stat,
};

const CLOSE_WAIT: Duration = Duration::from_secs(2);
/// How far past its deadline a wait may run in order to reconnect and tidy up.
const RECONNECT_WAIT: Duration = Duration::from_secs(1);

const RESTART_PAUSE: Duration = Duration::from_millis(200);

/// A connection to an ensemble, which opens a new session when the last one has expired.
///
/// Clones share the session.
#[derive(Clone)]
pub struct Keeper {
    servers: Arc<str>,
    connector: Arc<Connector>,
    /// What `servers` leads to, with TLS or SASL.
    relay: Option<Arc<Relay>>,
    acl: Arc<[Acl]>,
    /// `None` once closed.
    current: Arc<Mutex<Option<Client>>>,
}

impl Keeper {
    /// Connects to `host:port,…[/chroot]` with the client's default session timeout of 6 s.
    pub async fn connect(servers: &str) -> Result<Self> {
        Self::connect_with(Client::connector(), servers).await
    }

    /// Connects with the timeouts and credentials of `connector`, which later sessions use too.
    pub async fn connect_with(connector: Connector, servers: &str) -> Result<Self> {
        let client = connector.clone().connect(servers).await?;
        let current = Arc::new(Mutex::new(Some(client)));
        Ok(Self {
            servers: servers.into(),
            connector: connector.into(),
            relay: None,
            acl: Acls::anyone_all().to_vec().into(),
            current,
        })
    }

    /// The same, with TLS and a SASL login as `security` describes them.
    ///
    /// Keep a clone of the keeper for as long as any of its clients must be able to reconnect.
    pub async fn connect_securely(
        connector: Connector,
        servers: &str,
        security: &Security,
    ) -> Result<Self> {
        if security.is_plain() {
            return Self::connect_with(connector, servers).await;
        }
        let relay = Relay::start(servers, security).await;
        let relay =
            relay.map_err(|why| Error::Refused(format!("cannot listen on loopback: {why}")))?;
        match Self::connect_with(connector, &relay.servers).await {
            Ok(keeper) => Ok(Self { relay: Some(relay.into()), ..keeper }),
            Err(error) => Err(relay.refusals().map_or(error, Error::Refused)),
        }
    }

    /// Sets the ACL of the nodes that recipes create. The default lets anyone do anything.
    pub fn with_acl(self, acl: &[Acl]) -> Self {
        Self { acl: acl.into(), ..self }
    }

    /// The client of the current session.
    pub async fn client(&self) -> Result<Client> {
        let mut current = self.current.lock().await;
        let client = current.as_mut().ok_or(zk::Error::ClientClosed)?;
        if client.state() == SessionState::Expired {
            *client = Connector::clone(&self.connector).connect(&self.servers).await?;
        }
        Ok(client.clone())
    }

    /// Ends the session, so that its ephemeral nodes go now and not at its timeout.
    ///
    /// Drop guards, caches and clients first, since each keeps the session open. Waits 2 s at most.
    pub async fn close(self) {
        let closing = async {
            let Some(mut states) =
                self.current.lock().await.take().map(|client| client.state_watcher())
            else {
                return;
            };
            while !states.state().is_terminated() {
                states.changed().await;
            }
        };
        // A session that cannot be closed expires instead.
        let _ = timeout(CLOSE_WAIT, closing).await;
    }

    pub(crate) async fn session(&self) -> Result<Session> {
        Ok(Session {
            client: self.client().await?,
            acl: self.acl.clone(),
            _relay: self.relay.clone(),
        })
    }

    /// Runs `work`, and starts it again whenever it fails for want of a connection or a session.
    pub(crate) async fn persist<T, F>(&self, mut work: impl FnMut(Session) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let outcome = match self.session().await {
                Ok(session) => work(session).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if error.is_transient() => sleep(RESTART_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Runs `work`, which itself watches the deadline wherever it waits for other clients.
    ///
    /// While connected, `work` is left to finish its requests and tidy up, so a deadline of now
    /// still makes one attempt. Only when there is no server to answer is it cut short.
    pub(crate) async fn within<T, F>(
        &self,
        deadline: &Deadline,
        work: impl FnOnce(Session) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let session = deadline.limit(self.session()).await??;
        let mut states = session.client.state_watcher();
        let stranded = async {
            let timed_out = deadline.passed().await;
            loop {
                if states.state() != SessionState::Disconnected {
                    states.changed().await;
                } else if timeout(RECONNECT_WAIT, states.changed()).await.is_err() {
                    return timed_out;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work(session) => outcome,
            timed_out = stranded => Err(timed_out),
        }
    }
}

/// One session. Whatever rests on an ephemeral node must stay with the session that made it.
#[derive(Clone)]
pub(crate) struct Session {
    /// So that a guard which outlives its keeper can still reconnect.
    _relay: Option<Arc<Relay>>,
    pub client: Client,
    acl: Arc<[Acl]>,
}

impl Session {
    pub fn options(&self, mode: CreateMode) -> CreateOptions<'_> {
        mode.with_acls(Acls::new(&self.acl))
    }

    /// Makes `path` and its missing ancestors.
    pub async fn make_path(&self, path: &str, mode: CreateMode) -> Result<()> {
        let options = self.options(mode);
        Ok(retry(|| self.client.mkdir(path, &options)).await?)
    }

    /// Sets a node's data, or creates the node with it. A broken connection can make it count twice.
    pub async fn overwrite(&self, path: &str, data: &[u8]) -> Result<Stat> {
        let options = self.options(CreateMode::Persistent);
        loop {
            if let Some(stat) =
                found(deliver(path, data, || self.client.set_data(path, data, None)).await?)?
            {
                return Ok(stat);
            }
            match (
                deliver(path, data, || self.client.create(path, data, &options)).await?,
                path.rsplit_once('/'),
            ) {
                (Err(zk::Error::NodeExists), _) => {}
                (Err(zk::Error::NoNode), Some((parent, _))) if !parent.is_empty() => {
                    self.make_path(parent, CreateMode::Persistent).await?;
                }
                (answer, _) => return Ok(answer?.0),
            }
        }
    }
}

/// When to stop waiting for a path, if ever.
pub(crate) struct Deadline {
    at: Option<Instant>,
    path: String,
}

impl Deadline {
    pub fn after(timeout: Duration, path: &str) -> Self {
        Self { at: Instant::now().checked_add(timeout), path: path.to_owned() }
    }

    async fn passed(&self) -> Error {
        match self.at {
            Some(at) => sleep_until(at).await,
            None => std::future::pending().await,
        }
        Error::Timeout(self.path.clone())
    }

    pub fn check(&self) -> Result<()> {
        match self.at {
            Some(at) if Instant::now() >= at => Err(Error::Timeout(self.path.clone())),
            _ => Ok(()),
        }
    }

    pub async fn limit<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            value = wait => Ok(value),
            timeout = self.passed() => Err(timeout),
        }
    }
}

/// Runs `work` to its end even if the caller is cancelled; its result is then dropped.
pub(crate) async fn uncancelled<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match tokio::spawn(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_stopping)) => Err(zk::Error::ClientClosed.into()),
    }
}

/// A task that ends with its owner.
pub(crate) struct Background(JoinHandle<()>);

impl Background {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}
