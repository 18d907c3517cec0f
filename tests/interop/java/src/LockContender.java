import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryForever;
import ringkeeper.Lease;
import ringkeeper.RingkeeperMutex;
import ringkeeper.RingkeeperReadWriteLock;

/** The contender on Curator. The file contenders.py describes its commands. */
record LockContender(InterProcessMutex lock, Supplier<Lease> lease) {
  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    // Its answers must not mix with the log.
    var output = System.out;
    System.setOut(System.err);
    var builder = CuratorFrameworkFactory.builder().connectString(InteropCase.SERVERS);
    // Otherwise it would leave a proxy for the addresses in the ensemble's configuration.
    builder.ensembleTracker(false).sessionTimeoutMs(InteropCase.SESSION_TIMEOUT_MS);
    try (var client = builder.retryPolicy(new RetryForever(100)).build()) {
      client.start();
      var contender = of(client, arguments[0] + " " + arguments[1], System.getenv("LOCK_PATH"));
      for (String line; (line = input.readLine()) != null; ) {
        String[] words = (line + " -1").split(" ");
        output.println(contender.obey(words[0], Integer.parseInt(words[1])));
      }
    }
  }

  private static LockContender of(CuratorFramework client, String kind, String path) {
    var stock = new InterProcessReadWriteLock(client, path);
    var sides = new RingkeeperReadWriteLock(client, path);
    var mutex = new RingkeeperMutex(client, path);
    return switch (kind) {
      case "read stock" -> new LockContender(stock.readLock(), null);
      case "write stock" -> new LockContender(stock.writeLock(), null);
      case "mutex stock" -> new LockContender(new InterProcessMutex(client, path), null);
      case "read ours" -> new LockContender(sides.readLock(), sides.readLock()::lease);
      case "write ours" -> new LockContender(sides.writeLock(), sides.writeLock()::lease);
      default -> new LockContender(mutex, mutex::lease);
    };
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }

  private Object obey(String command, int number) throws Exception {
    return switch (command) {
      case "take" -> lock.acquire(number, number < 0 ? null : MILLISECONDS) ? "holding" : "timeout";
      case "cancel" -> cancel(number);
      case "token" -> lease.get().token();
      case "lost" -> lease.get().lost().thenApply(none -> "lost").get();
      case "count" -> count(number);
      case "time" -> time(number);
      default -> release();
    };
  }

  private String release() throws Exception {
    lock.release();
    return "released";
  }

  private String cancel(int delay) throws Exception {
    CompletableFuture.delayedExecutor(delay, MILLISECONDS)
        .execute(Thread.currentThread()::interrupt);
    try {
      lock.acquire();
      return "holding";
    } catch (InterruptedException expected) {
      return "cancelled";
    }
  }

  private String count(int times) throws Exception {
    Path counter = Path.of(System.getenv("COUNTER"));
    for (int done = 0; done < times; done++) {
      lock.acquire();
      String before = Files.readString(counter);
      Thread.sleep(5);
      Files.writeString(counter, before + lease.get().token() + "\n");
      lock.release();
    }
    return "counted";
  }

  private String time(int times) throws Exception {
    var holds = new StringJoiner(" ");
    for (int done = 0; done < times; done++) {
      final long asked = now();
      lock.acquire();
      final long granted = now();
      Thread.sleep(1);
      final long released = now();
      lock.release();
      holds.add(asked + "," + granted + "," + released);
    }
    return holds.toString();
  }
}
