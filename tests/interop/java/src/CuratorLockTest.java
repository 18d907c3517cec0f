import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.junit.jupiter.api.Test;

/** Curator's locks. */
class CuratorLockTest extends InteropCase {
  private static final int CLIENTS = 10;
  private static final int TURNS = 10;

  /** Counts with unconditional writes, so that only the lock keeps an update from being lost. */
  private void takeTurns(Function<CuratorFramework, InterProcessLock> newLock) throws Exception {
    String counter = curator().create().forPath(root + "-counter", bytes(0));
    AtomicInteger holders = new AtomicInteger();
    finish(startClients(CLIENTS, client -> {
      InterProcessLock lock = newLock.apply(client);
      for (int turn = 0; turn < TURNS; turn++) {
        assertTrue(lock.acquire(PATIENCE_S, SECONDS));
        assertEquals(1, holders.incrementAndGet());
        int count = Integer.parseInt(text(client.getData().forPath(counter)));
        client.setData().forPath(counter, bytes(count + 1));
        holders.decrementAndGet();
        lock.release();
      }
    }));
    assertEquals("" + CLIENTS * TURNS, text(curator().getData().forPath(counter)));
  }

  @Test
  void tenClientsTakeTurnsAndTheCountSurvivesCrash() throws Exception {
    takeTurns(client -> new InterProcessMutex(client, root));
    crash();
    assertEquals("" + CLIENTS * TURNS, text(curator().getData().forPath(root + "-counter")));
  }

  @Test
  void semaphoreMutexExcludes() throws Exception {
    takeTurns(client -> new InterProcessSemaphoreMutex(client, root));
  }

  @Test
  void writeLockExcludes() throws Exception {
    takeTurns(client -> new InterProcessReadWriteLock(client, root).writeLock());
  }

  @Test
  void readersShareAndKeepWritersOut() throws Exception {
    var first = new InterProcessReadWriteLock(curator(), root).readLock();
    var second = new InterProcessReadWriteLock(curator(), root).readLock();
    final var writer = new InterProcessReadWriteLock(curator(), root).writeLock();
    assertTrue(first.acquire(PATIENCE_S, SECONDS));
    assertTrue(second.acquire(PATIENCE_S, SECONDS));
    first.release();
    assertFalse(writer.acquire(100, MILLISECONDS));
    second.release();
    assertTrue(writer.acquire(PATIENCE_S, SECONDS));
    assertFalse(first.acquire(100, MILLISECONDS));
  }

  @Test
  void closedHolderPassesTheLockOn() throws Exception {
    CuratorFramework holder = curator();
    var lock = new InterProcessMutex(holder, root);
    lock.acquire();
    final var waiter = startClients(1, client -> new InterProcessMutex(client, root).acquire());
    awaitEquals(2, () -> lock.getParticipantNodes().size());
    holder.close();
    finish(waiter);
  }

  @Test
  void holderAndQueueOutliveTheLeader() throws Exception {
    var lock = new InterProcessMutex(curator(), root);
    lock.acquire();
    final var waiters = startClients(3, client -> {
      var own = new InterProcessMutex(client, root);
      own.acquire();
      own.release();
    });
    awaitEquals(4, () -> lock.getParticipantNodes().size());
    var queue = lock.getParticipantNodes().toString();
    crashLeader();
    assertEquals(queue, lock.getParticipantNodes().toString());
    assertFalse(waiters.stream().anyMatch(waiter -> waiter.isDone()));
    lock.release();
    finish(waiters);
  }
}
