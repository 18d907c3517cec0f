//! The settings that servers are started with.

use crate::{Ensemble, Program, Server};

/// What to run, and the `zoo.cfg` keys that it gets besides its ports and directories.
#[derive(Clone, Debug)]
pub struct Setup {
    pub(crate) program: Program,
    pub(crate) settings: Vec<(String, String)>,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup::new()
    }
}

impl Setup {
    /// Runs [`Program::from_env`].
    pub fn new() -> Setup {
        Setup::of(Program::from_env())
    }

    /// One shard, every four-letter word, any number of connections, sessions of 0.2 to 120 s,
    /// and no admin server, whose default port all would want.
    pub fn of(program: Program) -> Setup {
        Setup { program, settings: Vec::new() }
            .set("cores", 1)
            .set("tickTime", 500)
            .set("initLimit", 20)
            .set("syncLimit", 10)
            .set("minSessionTimeout", 200)
            .set("maxSessionTimeout", 120_000)
            .set("maxClientCnxns", 0)
            .set("4lw.commands.whitelist", "*")
            .set("admin.enableServer", false)
    }

    /// Adds or replaces a key.
    pub fn set(self, key: &str, value: impl ToString) -> Setup {
        let mut setup = self.unset(key);
        setup.settings.push((key.to_owned(), value.to_string()));
        setup
    }

    /// Leaves a key to the server's default.
    pub fn unset(mut self, key: &str) -> Setup {
        self.settings.retain(|(name, _)| name != key);
        self
    }

    /// A standalone server that is serving.
    pub fn standalone(&self) -> Server {
        let mut server = self.stopped();
        server.start();
        server
    }

    /// A standalone server that has not been started.
    pub fn stopped(&self) -> Server {
        Server::new(self.clone())
    }

    /// An ensemble whose members are all serving.
    pub fn ensemble(&self, voters: usize) -> Ensemble {
        let mut ensemble = self.stopped_ensemble(voters, 0);
        ensemble.start();
        ensemble
    }

    /// An ensemble that has not been started. Observers come after the voters.
    pub fn stopped_ensemble(&self, voters: usize, observers: usize) -> Ensemble {
        Ensemble::new(self.clone(), voters, observers)
    }
}
