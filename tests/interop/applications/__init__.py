"""Whole applications that keep their state in ZooKeeper, run unchanged."""
