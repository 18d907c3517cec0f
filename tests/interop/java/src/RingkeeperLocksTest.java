import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.Future;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.junit.jupiter.api.Test;
import ringkeeper.RingkeeperMutex;
import ringkeeper.RingkeeperReadWriteLock;

/** What Curator's users rely on, beyond the scenarios that all our clients share. */
class RingkeeperLocksTest extends InteropCase {
  @Test
  void isReentrantForEachThreadAndHeedsTheNamespace() throws Exception {
    InterProcessMutex lock = new RingkeeperMutex(curator().usingNamespace("space"), root);
    lock.acquire();
    assertTrue(lock.acquire(0, SECONDS));
    assertFalse(threads.submit(() -> lock.acquire(0, SECONDS)).get());
    assertEquals(1, lock.getParticipantNodes().size());
    lock.release();
    var stock = new InterProcessMutex(curator(), "/space" + root);
    assertFalse(stock.acquire(0, SECONDS));
    lock.release();
    assertFalse(lock.isAcquiredInThisProcess());
    assertThrows(IllegalMonitorStateException.class, lock::release);
    assertTrue(stock.acquire(PATIENCE_S, SECONDS));
  }

  @Test
  void writerBecomesReaderAheadOfTheNextWriter() throws Exception {
    InterProcessReadWriteLock lock = new RingkeeperReadWriteLock(curator(), root);
    lock.writeLock().acquire();
    var rival = new RingkeeperReadWriteLock(curator(), root).writeLock();
    final Future<Boolean> next = threads.submit(() -> rival.acquire(PATIENCE_S, SECONDS));
    awaitEquals(2, () -> lock.writeLock().getParticipantNodes().size());
    assertTrue(lock.readLock().acquire(0, SECONDS));
    lock.writeLock().release();
    Thread.sleep(200);
    assertFalse(next.isDone());
    lock.readLock().release();
    assertTrue(next.get());
  }
}
