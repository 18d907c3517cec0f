package ringkeeper;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.stream.Collectors.toList;

import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.curator.utils.ZKPaths;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;

/** One place in a lock's line: a node for each library's kind of name, all of one session. */
final class Claim implements Lease, Watcher {
  private static final Pattern CONTENDER =
      Pattern.compile("(lock-|latch-|__READ__|__WRIT__|__lock__|__rlock__)\\d{10}$");
  private static final Pattern READER =
      Pattern.compile("(also-read-lock-|also-read-__lock__|__READ__|__rlock__)\\d{10}$");

  /** It exists only on a server that knows the child called granted. */
  private static final String PROBE = "/lock-9999999999/granted";

  final String id = "_c_" + UUID.randomUUID() + "-";
  final Requests requests;
  private final String path;
  private final CompletableFuture<Long> token = new CompletableFuture<>();
  private final CompletableFuture<Void> lost = new CompletableFuture<>();
  private final Semaphore news = new Semaphore(0);
  private final AtomicInteger breaks = new AtomicInteger();
  private volatile List<String> nodes = List.of();
  private volatile boolean isGranted;
  private volatile boolean isHeld;
  private boolean hasGrants;
  private String watched;

  /** The path includes Curator's namespace. */
  Claim(Requests requests, String path) {
    this.requests = requests;
    this.path = path;
  }

  static String numberOf(String name) {
    return name.substring(name.length() - 10);
  }

  /** Returns the nodes of contenders, in order of arrival. */
  static Stream<String> lineUp(List<String> children) {
    var line = children.stream().filter(CONTENDER.asPredicate());
    return line.sorted(Comparator.comparing(Claim::numberOf));
  }

  private String pathOf(String name) {
    return ZKPaths.makePath(path, name);
  }

  String lastNode() {
    return pathOf(nodes.get(nodes.size() - 1));
  }

  @Override
  public long token() throws KeeperException, InterruptedException {
    try {
      return Deadline.none().reply(token);
    } catch (TimeoutException never) {
      throw new AssertionError(never);
    }
  }

  @Override
  public CompletableFuture<Void> lost() {
    return lost.copy();
  }

  @Override
  public void process(WatchedEvent event) {
    boolean isOwn = pathOf(nodes.get(0)).equals(event.getPath());
    if (event.getType() == EventType.NodeCreated) {
      isGranted = true;
    } else if (isOwn && event.getType() == EventType.NodeDeleted) {
      lost.complete(null);
    } else if (isOwn) {
      watchOwn();
    } else if (event.getState() != KeeperState.SyncConnected
        && event.getState() != KeeperState.SaslAuthenticated) {
      noteBreak();
    }
    news.release();
  }

  private void noteBreak() {
    breaks.incrementAndGet();
    if (isHeld) {
      lost.complete(null);
    }
  }

  /** Also fetches the fencing token, and makes nobody wait for that. */
  private void watchOwn() {
    var reply = requests.watch(pathOf(nodes.get(0)), this);
    reply.whenComplete(
        (stat, failure) -> {
          if (failure == null) {
            token.complete(stat.getCzxid());
          } else if (Requests.isInterrupted(failure)) {
            noteBreak();
            later(this::watchOwn);
          } else {
            token.completeExceptionally(failure);
            lost.complete(null);
          }
        });
  }

  private static void later(Runnable action) {
    CompletableFuture.delayedExecutor(100, TimeUnit.MILLISECONDS).execute(action);
  }

  private void adopt(List<OpResult> results) {
    var creates = results.stream().filter(result -> result instanceof OpResult.CreateResult);
    var paths = creates.map(result -> ((OpResult.CreateResult) result).getPath());
    nodes = paths.map(ZKPaths::getNodeFromPath).collect(toList());
    watchOwn();
  }

  /** Takes the number of a writer that holds the lock, and so needs no turn of its own. */
  void joinBeside(Claim writer, List<Op> creates, Deadline deadline)
      throws KeeperException, InterruptedException, TimeoutException {
    isHeld = true;
    hasGrants = writer.hasGrants;
    creates.add(Op.check(writer.lastNode(), -1));
    adopt(deadline.reply(requests.multi(creates)));
  }

  /** Joins the line and waits for its turn. Returns false if its nodes have been deleted. */
  boolean contend(List<Op> creates, Deadline deadline)
      throws KeeperException, InterruptedException, TimeoutException {
    var created = requests.multi(creates);
    while (true) {
      final int breaksBefore = breaks.get();
      var children = requests.children(path);
      var probe = requests.exists(PROBE, null);
      if (nodes.isEmpty()) {
        adopt(deadline.reply(created));
      }
      if (Long.parseLong(numberOf(lastNode())) >= Integer.MAX_VALUE) {
        throw new IllegalStateException(path + " has used up its numbers; delete it while idle");
      }
      try {
        if (!deadline.reply(children).containsAll(nodes)) {
          return false;
        }
        hasGrants = deadline.reply(probe);
        // In this order, so that a break is either seen here or reported as a loss.
        isHeld = awaitTurn(children.join(), breaksBefore, deadline);
        if (isHeld && (breaks.get() == breaksBefore || lost.isDone())) {
          return true;
        }
        isHeld = false;
      } catch (KeeperException failure) {
        if (!Requests.isInterrupted(failure)) {
          throw failure;
        }
      }
    }
  }

  /** Returns false if it must look at the line again. */
  private boolean awaitTurn(List<String> children, int breaksBefore, Deadline deadline)
      throws KeeperException, InterruptedException, TimeoutException {
    String own = nodes.get(0);
    boolean shares = READER.matcher(own).find();
    var ahead = lineUp(children).takeWhile(name -> !name.equals(own));
    var blockers = ahead.filter(name -> !(shares && READER.matcher(name).find()));
    Optional<String> blocker = blockers.reduce((earlier, later) -> later);
    if (blocker.isEmpty()) {
      return true;
    }
    deadline.check(0);
    news.drainPermits();
    isGranted = false;
    watched = pathOf(hasGrants ? own + "/granted" : blocker.get());
    if (hasGrants && deadline.reply(requests.exists(watched, this))) {
      return true;
    }
    try {
      if (!hasGrants) {
        deadline.reply(requests.watch(watched, this));
      }
    } catch (KeeperException.NoNodeException gone) {
      return false;
    }
    if (breaks.get() == breaksBefore && !news.tryAcquire(deadline.check(0), NANOSECONDS)) {
      throw new TimeoutException();
    }
    return isGranted;
  }

  /** Deletes the nodes. The next in line is told as the requests for granted arrive. */
  CompletableFuture<Void> release() {
    var releases = nodes.stream().map(name -> requests.delete(pathOf(name + "/granted")));
    CompletableFuture<?> replies =
        hasGrants
            ? CompletableFuture.allOf(releases.toArray(CompletableFuture<?>[]::new))
            : delete(nodes);
    lost.complete(null);
    var done = new CompletableFuture<Void>();
    replies.whenComplete(
        (result, failure) -> {
          if (failure == null) {
            done.complete(null);
          } else {
            sweep(done);
          }
        });
    return done;
  }

  /** As release, but it finds the nodes by their names, since a reply may have been lost. */
  CompletableFuture<Void> discard() {
    if (watched != null) {
      requests.unwatch(watched, this);
    }
    var done = new CompletableFuture<Void>();
    sweep(done);
    return done;
  }

  private CompletableFuture<?> delete(List<String> names) {
    return requests.multi(names.stream().map(it -> Op.delete(pathOf(it), -1)).collect(toList()));
  }

  private void sweep(CompletableFuture<Void> done) {
    // A new connection may be to a server that has not applied the create yet.
    requests.sync(path);
    var listed = requests.children(path);
    listed.whenComplete(
        (children, failure) -> {
          if (failure != null) {
            endSweep(done, failure, 0);
            return;
          }
          var left = children.stream().filter(name -> name.startsWith(id)).collect(toList());
          if (left.isEmpty()) {
            done.complete(null);
            return;
          }
          delete(left).whenComplete((results, refusal) -> endSweep(done, refusal, left.size()));
        });
  }

  private void endSweep(CompletableFuture<Void> done, Throwable failure, int deletes) {
    if (deletes > 1 && failure instanceof KeeperException.NoNodeException) {
      sweep(done);
    } else if (failure == null || Requests.isGone(failure)) {
      done.complete(null);
    } else if (Requests.isInterrupted(failure)) {
      later(() -> sweep(done));
    } else {
      done.completeExceptionally(failure);
    }
  }
}
