"""Stand-ins for kazoo's locks, for Ringkeeper and ZooKeeper."""

from ringkeeper._locks import Lock, ReadLock, WriteLock

__all__ = ["Lock", "ReadLock", "WriteLock"]
