package ringkeeper;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.zookeeper.KeeperException;

/** How long one attempt to take a lock may wait. */
final class Deadline {
  /** How long after its time a reply is still awaited, so that a time of zero tries once. */
  static final long GRACE_NANOS = TimeUnit.SECONDS.toNanos(2);

  private final long start = System.nanoTime();
  private final long nanos;

  /** As in Curator, no unit means no limit. */
  Deadline(long time, TimeUnit unit) {
    long longest = Long.MAX_VALUE - GRACE_NANOS;
    nanos = unit == null ? longest : Math.max(0, Math.min(longest, unit.toNanos(time)));
  }

  static Deadline none() {
    return new Deadline(0, null);
  }

  /** Returns the nanoseconds that are left, which are more than zero. */
  long check(long grace) throws TimeoutException {
    long left = nanos + grace - (System.nanoTime() - start);
    if (left <= 0) {
      throw new TimeoutException();
    }
    return left;
  }

  <T> T reply(CompletableFuture<T> request)
      throws KeeperException, InterruptedException, TimeoutException {
    try {
      return request.get(check(GRACE_NANOS), TimeUnit.NANOSECONDS);
    } catch (ExecutionException failure) {
      throw (KeeperException) failure.getCause();
    }
  }
}
