package ringkeeper;

import java.util.concurrent.CompletableFuture;
import org.apache.zookeeper.KeeperException;

/** One thread's hold of a lock. Others wait until it is released, even after it is lost. */
public interface Lease {
  /** Returns a fencing token, above that of every earlier holder that this one excludes. */
  long token() throws KeeperException, InterruptedException;

  /**
   * Completes when the holder must stop: its connection has broken, its node has gone, or it has
   * released the lock. An action that depends on it must not block, unless it is asynchronous.
   */
  CompletableFuture<Void> lost();
}
