//! ZooKeeper's client wire protocol.
