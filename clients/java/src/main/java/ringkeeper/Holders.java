package ringkeeper;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.toList;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.utils.ZKPaths;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;

/** The threads that hold one side of a lock. Each may take it again, as in Curator. */
final class Holders {
  static final List<String> MUTEX = List.of("lock-", "also-__WRIT__", "also-__lock__");
  static final List<String> WRITE = List.of("__WRIT__", "also-lock-", "also-__lock__");
  static final List<String> READ = List.of("__READ__", "also-read-lock-", "also-read-__lock__");

  /** It reads pid@host. */
  private static final String[] PROCESS =
      ManagementFactory.getRuntimeMXBean().getName().split("@", 2);

  private final CuratorFramework client;
  private final String path;
  private final List<String> markers;
  private final byte[] data;
  private final Holders writers;
  private final Map<Thread, Hold> holds = new ConcurrentHashMap<>();

  private static final class Hold {
    Claim claim;
    int depth;
  }

  /** With no data, a node names the host and the process. Only readers have writers. */
  Holders(
      CuratorFramework client, String path, List<String> markers, byte[] data, Holders writers) {
    this.client = client;
    this.path = path;
    this.markers = markers;
    String label = PROCESS[PROCESS.length - 1] + " pid " + PROCESS[0];
    this.data = data == null ? label.getBytes(UTF_8) : data.clone();
    this.writers = writers;
  }

  boolean acquire(long time, TimeUnit unit) throws Exception {
    Hold hold = holds.getOrDefault(Thread.currentThread(), new Hold());
    try {
      for (var deadline = new Deadline(time, unit); hold.claim == null; ) {
        deadline.check(Deadline.GRACE_NANOS);
        hold.claim = attempt(deadline);
      }
    } catch (TimeoutException late) {
      return false;
    }
    hold.depth++;
    holds.put(Thread.currentThread(), hold);
    return true;
  }

  /** Returns null if it must start again. */
  private Claim attempt(Deadline deadline) throws Exception {
    Claim writer = writers != null && writers.isHeldHere() ? writers.own().claim : null;
    var requests =
        writer != null ? writer.requests : new Requests(client.getZookeeperClient().getZooKeeper());
    var claim = new Claim(requests, ZKPaths.fixForNamespace(client.getNamespace(), path));
    boolean isHeld = false;
    try {
      if (writer != null) {
        String number = Claim.numberOf(writer.lastNode());
        claim.joinBeside(writer, creates(claim, CreateMode.EPHEMERAL, number), deadline);
        isHeld = true;
      } else {
        isHeld = claim.contend(creates(claim, CreateMode.EPHEMERAL_SEQUENTIAL, ""), deadline);
      }
    } catch (KeeperException failure) {
      // A writer whose node has gone has no place to pass on.
      if (!Requests.isInterrupted(failure) && (writer != null || !Requests.isGone(failure))) {
        throw failure;
      } else if (failure instanceof KeeperException.NoNodeException) {
        client.createContainers(path);
      } else {
        Thread.sleep(100);
      }
    } finally {
      if (!isHeld) {
        settle(claim.discard());
      }
    }
    return isHeld ? claim : null;
  }

  /** Curator adds its namespace and its ACL. */
  private List<Op> creates(Claim claim, CreateMode mode, String number) throws Exception {
    List<Op> creates = new ArrayList<>();
    for (String marker : markers) {
      String node = ZKPaths.makePath(path, claim.id + marker + number);
      creates.add(client.transactionOp().create().withMode(mode).forPath(node, data).get());
    }
    return creates;
  }

  /** If no server answers in time, the deletes go on in the background. */
  private static void settle(CompletableFuture<Void> deletes) throws KeeperException {
    try {
      new Deadline(0, TimeUnit.SECONDS).reply(deletes);
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
    } catch (TimeoutException late) {
      return;
    }
  }

  private Hold own() {
    Hold hold = holds.get(Thread.currentThread());
    if (hold == null) {
      throw new IllegalMonitorStateException("This thread does not hold the lock " + path);
    }
    return hold;
  }

  void release() throws KeeperException {
    if (--own().depth == 0) {
      settle(holds.remove(Thread.currentThread()).claim.release());
    }
  }

  Lease lease() {
    return own().claim;
  }

  boolean isHeld() {
    return !holds.isEmpty();
  }

  boolean isHeldHere() {
    return holds.containsKey(Thread.currentThread());
  }

  /** Returns the path of each contender's first node, in order of arrival. */
  Collection<String> participants() throws Exception {
    var line = Claim.lineUp(client.getChildren().forPath(path));
    var first = line.filter(name -> !name.contains("-also-"));
    return first.map(name -> ZKPaths.makePath(path, name)).collect(toList());
  }

  static UnsupportedOperationException notRevocable() {
    return new UnsupportedOperationException("This lock is not revocable; use Curator's own");
  }
}
