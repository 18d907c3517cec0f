//! Lets each example run against the servers named as its argument, or else one of its own.

use ringkeeper_harness::{Server, Setup};
use ringkeeper_recipes::{Keeper, Result};

/// Where an example connects to.
pub struct Servers {
    connect_string: String,
    _own: Option<Server>,
}

impl Servers {
    pub fn named_or_temporary() -> Self {
        // A test's arguments are not for us.
        if let Some(connect_string) = std::env::args().nth(1).filter(|_| !cfg!(test)) {
            return Self { connect_string, _own: None };
        }
        let server = Setup::new().standalone();
        Self { connect_string: server.connect_string(), _own: Some(server) }
    }

    /// A session of its own, as another process would have.
    pub async fn connect(&self) -> Result<Keeper> {
        Keeper::connect(&self.connect_string).await
    }
}

#[test]
fn runs() {
    crate::main().unwrap();
}
