package ringkeeper;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/**
 * One session's requests, as futures. They go round Curator, whose retries would reorder them, or
 * move them to another session.
 */
final class Requests {
  private final ZooKeeper session;

  Requests(ZooKeeper session) {
    this.session = session;
  }

  /** Whether a request that failed so may or may not have taken effect. */
  static boolean isInterrupted(Throwable failure) {
    return failure instanceof KeeperException.ConnectionLossException
        || failure instanceof KeeperException.SessionMovedException
        || failure instanceof KeeperException.OperationTimeoutException;
  }

  /** Whether it failed because its node, or the whole session, is no more. */
  static boolean isGone(Throwable failure) {
    return failure instanceof KeeperException.NoNodeException
        || failure instanceof KeeperException.SessionExpiredException;
  }

  private static <T> void answer(CompletableFuture<T> reply, int code, String path, T value) {
    if (code == Code.OK.intValue()) {
      reply.complete(value);
    } else {
      reply.completeExceptionally(KeeperException.create(Code.get(code), path));
    }
  }

  CompletableFuture<List<OpResult>> multi(List<Op> ops) {
    var reply = new CompletableFuture<List<OpResult>>();
    String first = ops.get(0).getPath();
    session.multi(ops, (code, path, context, results) -> answer(reply, code, first, results), null);
    return reply;
  }

  CompletableFuture<Void> delete(String node) {
    var reply = new CompletableFuture<Void>();
    session.delete(node, -1, (code, path, context) -> answer(reply, code, path, null), null);
    return reply;
  }

  /** Its failure shows in the request after it. */
  void sync(String node) {
    session.sync(node, (code, path, context) -> {}, null);
  }

  CompletableFuture<List<String>> children(String node) {
    var reply = new CompletableFuture<List<String>>();
    session.getChildren(node, false, (code, path, x, all) -> answer(reply, code, path, all), null);
    return reply;
  }

  CompletableFuture<Boolean> exists(String node, Watcher watcher) {
    var reply = new CompletableFuture<Boolean>();
    session.exists(
        node,
        watcher,
        (code, path, context, stat) ->
            answer(reply, code == Code.NONODE.intValue() ? 0 : code, path, stat != null),
        null);
    return reply;
  }

  /** Unlike exists, it leaves no watch on a node that has gone. */
  CompletableFuture<Stat> watch(String node, Watcher watcher) {
    var reply = new CompletableFuture<Stat>();
    session.getData(
        node, watcher, (code, path, context, data, stat) -> answer(reply, code, path, stat), null);
    return reply;
  }

  /** A watch that has fired already is no failure. */
  void unwatch(String node, Watcher watcher) {
    session.removeWatches(node, watcher, Watcher.WatcherType.Data, true, (c, p, x) -> {}, null);
  }
}
