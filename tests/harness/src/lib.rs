//! Starts, breaks and inspects real server processes, for tests.
//!
//! ```ignore
//! let mut server = Setup::new().set("cores", 4).standalone();
//! server.client().ok(&op::create("/a", b"data"));
//! server.kill();
//! server.start();
//!
//! let mut ensemble = Setup::new().ensemble(3);
//! let leader = ensemble.leader();
//! ensemble[leader].freeze();
//! ```
//!
//! Everything listens on loopback, lives in a temporary directory and ends when dropped. A failure
//! panics, and a server dropped by a panic prints the end of its log.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RINGKEEPER_BIN` | The server binary to run, in place of this workspace's |
//! | `RINGKEEPER_TEST_ZOOKEEPER` | A class path: run Apache ZooKeeper, to check the tests themselves |

mod authority;
mod client;
mod ensemble;
pub mod op;
mod port;
mod process;
mod program;
mod proxy;
mod server;
mod setup;
mod wait;

pub use authority::{Authority, Issued};
pub use client::{Client, Connection, Event, Reply};
pub use ensemble::Ensemble;
pub use port::Port;
pub use process::Process;
pub use program::{Program, ringkeeper_binary};
pub use proxy::{Flow, Proxy};
pub use server::{Server, four_letter_word};
pub use setup::Setup;
pub use wait::{PATIENCE, poll, wait_for, wait_until};
