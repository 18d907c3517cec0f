//! The real binary, seen only as clients and operators see it.
//!
//! To check the tests against Apache ZooKeeper, which must pass all of `script` but `granted`, and `ordering`,
//! `reaping` and `rust_client`:
//!
//! ```sh
//! RINGKEEPER_TEST_ZOOKEEPER=$(tests/interop/zookeeper-classpath) \
//!     cargo test --test blackbox -- script::one_shard
//! ```

/// Makes two tests of each function that takes a [`Setup`](ringkeeper_harness::Setup).
macro_rules! with_one_and_four_shards {
    ($($name:ident),* $(,)?) => {
        mod one_shard {
            $(#[test] fn $name() { super::$name(crate::support::setup()) })*
        }
        mod four_shards {
            $(#[test] fn $name() { super::$name(crate::support::setup().set("cores", 4)) })*
        }
    };
}

/// Makes a test for each back end. Where the host forbids io_uring, both use threads.
macro_rules! with_both_backends {
    ($($name:ident),* $(,)?) => {
        mod io_uring {
            $(#[test] fn $name() { super::$name(crate::support::setup()) })*
        }
        mod threads {
            $(#[test] fn $name() { super::$name(crate::support::setup().set("ioBackend", "threads")) })*
        }
    };
}

mod admin;
mod backends;
mod bad_clients;
mod cluster;
mod costly_requests;
mod counters;
mod crashes;
mod files;
mod greedy_clients;
mod lagging_cores;
mod large_trees;
mod logging;
mod lost_files;
mod memory;
mod moves;
mod ordering;
mod reaping;
mod rust_client;
mod script;
mod security;
mod sessions;
mod slow_readers;
mod small_disks;
mod start_up;
mod support;
mod systemd;
mod words;
