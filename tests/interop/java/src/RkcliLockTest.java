import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.junit.jupiter.api.Test;

/** Curator and rkcli on the same locks. */
class RkcliLockTest extends InteropCase {
  private Process rkcli(String... arguments) throws IOException {
    List<String> command = new ArrayList<>(List.of(System.getenv("RKCLI"), "-server", SERVERS));
    command.addAll(List.of(arguments));
    var builder = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT);
    Process process = builder.start();
    closedAfter(process::destroy);
    return process;
  }

  /** Starts a command that says when it has the lock, and holds it until its input ends. */
  private Process hold(String... options) throws IOException {
    List<String> arguments = new ArrayList<>(List.of("lock", root));
    arguments.addAll(List.of(options));
    arguments.addAll(List.of("--", "sh", "-c", "echo holding; cat"));
    return rkcli(arguments.toArray(String[]::new));
  }

  private static void awaitHolding(Process holder) throws IOException {
    assertEquals("holding", holder.inputReader().readLine());
  }

  private static void release(Process holder) throws Exception {
    holder.getOutputStream().close();
    assertEquals(0, holder.waitFor());
  }

  /** What `rkcli locks` says of each contender. */
  private List<String> listing() throws IOException {
    JsonNode report = new ObjectMapper().readTree(rkcli("-json", "locks", root).getInputStream());
    List<String> contenders = new ArrayList<>();
    for (String side : List.of("holders", "waiters")) {
      for (JsonNode contender : report.findPath(side)) {
        contenders.add(side + " " + contender.get("mode").asText());
      }
    }
    return contenders;
  }

  @Test
  void mutexPassesBackAndForthInOrderOfArrival() throws Exception {
    var mutex = new InterProcessMutex(curator(), root);
    mutex.acquire();
    assertEquals(1, rkcli("lock", root, "--timeout", "200ms", "--", "true").waitFor());
    final Process first = hold();
    awaitEquals(List.of("holders exclusive", "waiters exclusive"), this::listing);
    final var second = startClients(1, client -> new InterProcessMutex(client, root).acquire());
    awaitEquals(3, () -> listing().size());
    assertEquals(0, first.getInputStream().available());

    mutex.release();
    awaitHolding(first);
    assertFalse(mutex.acquire(200, MILLISECONDS));
    assertFalse(second.get(0).isDone());
    release(first);
    finish(second);
  }

  @Test
  void readersOfBothKindsShareAndWritersExclude() throws Exception {
    var lock = new InterProcessReadWriteLock(curator(), root);
    lock.readLock().acquire();
    Process reader = hold("--shared");
    awaitHolding(reader);
    final Process writer = hold("--write");
    awaitEquals(List.of("holders shared", "holders shared", "waiters exclusive"), this::listing);
    release(reader);
    assertEquals(0, writer.getInputStream().available());

    lock.readLock().release();
    awaitHolding(writer);
    assertFalse(lock.readLock().acquire(200, MILLISECONDS));
    release(writer);
    assertTrue(lock.writeLock().acquire(PATIENCE_S, SECONDS));
    awaitEquals(List.of("holders exclusive"), this::listing);
    assertEquals(1, rkcli("lock", root, "--shared", "--timeout", "0", "--", "true").waitFor());
  }

  @Test
  void semaphoreIsListedAsOneLock() throws Exception {
    new InterProcessSemaphoreV2(curator(), root, 2).acquire(2);
    startClients(2, client -> new InterProcessSemaphoreV2(client, root, 2).acquire());
    String holder = "holders semaphore";
    String waiter = "waiters semaphore";
    awaitEquals(List.of(holder, holder, waiter, waiter), this::listing);
  }

  @Test
  void latchIsListedAsAnElection() throws Exception {
    closedAfter(new LeaderLatch(curator(), root)).start();
    closedAfter(new LeaderLatch(curator(), root)).start();
    awaitEquals(List.of("holders leader", "waiters leader"), this::listing);
  }
}
