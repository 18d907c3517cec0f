package ringkeeper;

import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.RevocationListener;

/**
 * Stands in for Curator's read/write lock, as {@link RingkeeperMutex} does for its mutex. A thread
 * that holds the write lock may take the read lock too, and keep only that.
 */
public final class RingkeeperReadWriteLock extends InterProcessReadWriteLock {
  /** Makes a lock whose path is created when needed. */
  public RingkeeperReadWriteLock(CuratorFramework client, String path) {
    this(client, path, null);
  }

  /** Makes one whose nodes hold this data, in place of the host and the process. */
  public RingkeeperReadWriteLock(CuratorFramework client, String path, byte[] data) {
    this(client, path, data, new Writer(client, path, data));
  }

  private RingkeeperReadWriteLock(
      CuratorFramework client, String path, byte[] data, Writer writer) {
    super(writer, new Reader(client, path, data, writer));
  }

  @Override
  public Writer writeLock() {
    return (Writer) super.writeLock();
  }

  @Override
  public Reader readLock() {
    return (Reader) super.readLock();
  }

  /** The exclusive side. Curator's classes leave it no parent to share with the other. */
  public static final class Writer extends WriteLock {
    private final Holders holders;

    private Writer(CuratorFramework client, String path, byte[] data) {
      super(client, path, data);
      holders = new Holders(client, path, Holders.WRITE, data, null);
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
    public void makeRevocable(RevocationListener<InterProcessMutex> listener, Executor executor) {
      throw Holders.notRevocable();
    }
  }

  /** The shared side. */
  public static final class Reader extends ReadLock {
    private final Holders holders;

    private Reader(CuratorFramework client, String path, byte[] data, Writer writer) {
      super(client, path, data, writer);
      holders = new Holders(client, path, Holders.READ, data, writer.holders);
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
    public void makeRevocable(RevocationListener<InterProcessMutex> listener, Executor executor) {
      throw Holders.notRevocable();
    }
  }
}
