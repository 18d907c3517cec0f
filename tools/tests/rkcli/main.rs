//! The `rkcli` binary, run as people and scripts run it.

mod commands;
mod data;
mod driver;
mod ensemble;
mod invocation;
mod job;
mod lock;
mod operations;
mod standby;
mod stuck_locks;
mod terminal;
mod watches;
