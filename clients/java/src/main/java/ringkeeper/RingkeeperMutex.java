package ringkeeper;

import java.util.Collection;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.RevocationListener;

/**
 * Stands in for Curator's mutex. Ringkeeper hands it over without waiting for its disk, and on
 * ZooKeeper it uses the stock recipe.
 *
 * <p>It excludes the locks of Curator, kazoo and go-zookeeper on its path, and they exclude it.
 */
public final class RingkeeperMutex extends InterProcessMutex {
  private final Holders holders;

  /** Makes a lock whose path is created when needed. */
  public RingkeeperMutex(CuratorFramework client, String path) {
    super(client, path);
    holders = new Holders(client, path, Holders.MUTEX, null, null);
  }

  /** Returns the calling thread's hold, with its fencing token. */
  public Lease lease() {
    return holders.lease();
  }

  @Override
  public void acquire() throws Exception {
    holders.acquire(0, null);
  }

  @Override
  public boolean acquire(long time, TimeUnit unit) throws Exception {
    return holders.acquire(time, unit);
  }

  @Override
  public void release() throws Exception {
    holders.release();
  }

  @Override
  public boolean isAcquiredInThisProcess() {
    return holders.isHeld();
  }

  @Override
  public boolean isOwnedByCurrentThread() {
    return holders.isHeldHere();
  }

  @Override
  public Collection<String> getParticipantNodes() throws Exception {
    return holders.participants();
  }

  @Override
  public void makeRevocable(RevocationListener<InterProcessMutex> listener, Executor executor) {
    throw Holders.notRevocable();
  }
}
