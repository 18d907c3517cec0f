import static org.apache.zookeeper.CreateMode.CONTAINER;
import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.EPHEMERAL_SEQUENTIAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.CreateMode.PERSISTENT_WITH_TTL;
import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.Watcher.WatcherType;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Apache's own Java client. */
class ApacheClientTest extends InteropCase {
  private final BlockingQueue<String> events = new LinkedBlockingQueue<>();
  private final Watcher recorder = event -> {
    if (event.getType() != EventType.None) {
      events.add(event.getType() + " " + event.getPath());
    }
  };
  /** Chrooted to the test's own path. */
  private ZooKeeper zk;

  @BeforeEach
  void connectInChroot() throws Exception {
    connect(SERVERS, SESSION_TIMEOUT_MS).create(root, null, OPEN_ACL_UNSAFE, PERSISTENT);
    zk = connect();
  }

  private ZooKeeper connect() throws Exception {
    return connect(SERVERS + root, SESSION_TIMEOUT_MS);
  }

  private ZooKeeper connect(String servers, int timeoutMs) throws Exception {
    ZooKeeper client = closedAfter(new ZooKeeper(servers, timeoutMs, recorder));
    catchUp(client);
    return client;
  }

  /** Waits until the client is connected to a server that has every earlier write. */
  private static void catchUp(ZooKeeper client) throws Exception {
    awaitEquals(true, () -> {
      try {
        client.sync("/");
        return true;
      } catch (KeeperException.ConnectionLossException expected) {
        return false;
      }
    });
  }

  private String create(String path, CreateMode mode) throws Exception {
    return zk.create(path, bytes("data"), OPEN_ACL_UNSAFE, mode);
  }

  private void expectEvents(String... expected) throws InterruptedException {
    for (String event : expected) {
      assertEquals(event, next(events));
    }
  }

  @Test
  void versionsGuardWrites() throws Exception {
    Stat created = new Stat();
    zk.create("/节点", null, OPEN_ACL_UNSAFE, PERSISTENT, created);
    assertNull(zk.getData("/节点", false, null));
    Stat changed = zk.setData("/节点", bytes("值"), 0);
    assertEquals(created.getCzxid(), changed.getCzxid());
    assertTrue(changed.getMzxid() > created.getMzxid());
    assertEquals("值", text(zk.getData("/节点", false, null)));
    assertThrows(KeeperException.BadVersionException.class, () -> zk.delete("/节点", 0));
    zk.delete("/节点", 1);
    assertNull(zk.exists("/节点", false));
  }

  @Test
  void megabyteNodeRoundTrips() throws Exception {
    byte[] data = new byte[1_000_000];
    new Random(1).nextBytes(data);
    zk.create("/big", data, OPEN_ACL_UNSAFE, PERSISTENT);
    assertArrayEquals(data, connect().getData("/big", false, null));
  }

  @Test
  void oversizedWriteCostsOnlyTheConnection() throws Exception {
    create("/mine", EPHEMERAL);
    assertThrows(KeeperException.ConnectionLossException.class,
        () -> zk.setData("/mine", new byte[1 << 20], -1));
    catchUp(zk);
    assertEquals("data", text(zk.getData("/mine", false, null)));
  }

  @Test
  void pipelinedRequestsKeepTheirOrder() throws Exception {
    BlockingQueue<String> replies = new LinkedBlockingQueue<>();
    for (int i = 0; i < 2000; i++) {
      zk.setData("/", bytes(i), i, (code, path, context, stat) -> replies.add("set " + code), null);
      zk.getData("/", false, (code, path, context, data, stat) -> replies.add(text(data)), null);
    }
    for (int i = 0; i < 2000; i++) {
      assertEquals(List.of("set 0", "" + i), List.of(next(replies), next(replies)));
    }
  }

  @Test
  void multiIsAllOrNothing() throws Exception {
    Op create = Op.create("/a", bytes("one"), OPEN_ACL_UNSAFE, PERSISTENT);
    var failure = assertThrows(KeeperException.BadVersionException.class,
        () -> zk.multi(List.of(create, Op.check("/a", 7), Op.delete("/a", -1))));
    var codes = failure.getResults().stream().map(each -> ((OpResult.ErrorResult) each).getErr());
    assertEquals(List.of(0, -103, -2), codes.toList());
    zk.multi(List.of(create, Op.setData("/a", bytes("two"), 0), Op.check("/a", 1)));
    var read = zk.multi(List.of(Op.getData("/a"), Op.getData("/none"), Op.getChildren("/")));
    assertEquals("two", text(((OpResult.GetDataResult) read.get(0)).getData()));
    assertEquals(-101, ((OpResult.ErrorResult) read.get(1)).getErr());
    assertEquals(List.of("a"), ((OpResult.GetChildrenResult) read.get(2)).getChildren());
  }

  @Test
  void oneShotWatchesFireOnce() throws Exception {
    zk.exists("/a", true);
    zk.getChildren("/", true);
    create("/a", PERSISTENT);
    zk.setData("/a", null, -1);
    zk.getData("/a", true, null);
    connect().delete("/a", -1);
    expectEvents("NodeCreated /a", "NodeChildrenChanged /", "NodeDeleted /a");
  }

  @Test
  void recursiveWatchLastsUntilRemoved() throws Exception {
    zk.addWatch("/a", AddWatchMode.PERSISTENT_RECURSIVE);
    create("/a", PERSISTENT);
    create("/a/b", PERSISTENT);
    zk.setData("/a/b", null, -1);
    expectEvents("NodeCreated /a", "NodeCreated /a/b", "NodeDataChanged /a/b");
    zk.removeAllWatches("/a", WatcherType.PersistentRecursive, false);
    expectEvents("PersistentWatchRemoved /a");
    assertThrows(KeeperException.NoWatcherException.class,
        () -> zk.removeAllWatches("/a", WatcherType.Any, false));
  }

  @Test
  void digestAclAdmitsOnlyItsOwner() throws Exception {
    zk.addAuthInfo("digest", bytes("ann:secret"));
    zk.create("/private", bytes("mine"), CREATOR_ALL_ACL, PERSISTENT);
    assertEquals(Set.of("ann", "127.0.0.1"),
        zk.whoAmI().stream().map(each -> each.getUser()).collect(Collectors.toSet()));
    ZooKeeper other = connect();
    other.addAuthInfo("digest", bytes("ann:wrong"));
    assertThrows(KeeperException.NoAuthException.class,
        () -> other.getData("/private", false, null));
    other.addAuthInfo("digest", bytes("ann:secret"));
    assertEquals("mine", text(other.getData("/private", false, null)));
  }

  @Test
  void closingRemovesEphemerals() throws Exception {
    assertEquals("/e0000000000", create("/e", EPHEMERAL_SEQUENTIAL));
    assertEquals(List.of(root + "/e0000000000"), zk.getEphemerals());
    ZooKeeper other = connect();
    assertEquals(zk.getSessionId(), other.exists("/e0000000000", true).getEphemeralOwner());
    zk.close();
    expectEvents("NodeDeleted /e0000000000");
    assertEquals(0, other.getAllChildrenNumber("/"));
  }

  @Test
  void abandonedSessionExpires() throws Exception {
    ZooKeeper owner = connect(SERVERS + root, 4000);
    zk.addWatch("/e", AddWatchMode.PERSISTENT);
    owner.create("/e", null, OPEN_ACL_UNSAFE, EPHEMERAL);
    // Stops the client without a word to the server.
    owner.getTestable().injectSessionExpiration();
    expectEvents("NodeCreated /e", "NodeDeleted /e");
    BlockingQueue<KeeperState> states = new LinkedBlockingQueue<>();
    closedAfter(new ZooKeeper(SERVERS, SESSION_TIMEOUT_MS, event -> states.add(event.getState()),
        owner.getSessionId(), owner.getSessionPasswd()));
    assertEquals(KeeperState.Expired, next(states));
  }

  @Test
  void emptiedContainersAndStaleTtlNodesAreReaped() throws Exception {
    create("/unused", CONTAINER);
    create("/used", CONTAINER);
    zk.delete(create("/used/child", PERSISTENT), -1);
    zk.create("/long", null, OPEN_ACL_UNSAFE, PERSISTENT_WITH_TTL, null, 3_600_000);
    zk.create("/short", null, OPEN_ACL_UNSAFE, PERSISTENT_WITH_TTL, null, 100);
    awaitEquals(Set.of("unused", "long"), () -> Set.copyOf(zk.getChildren("/", false)));
  }

  @Test
  void sessionWatchesAndAuthOutliveCrash() throws Exception {
    zk.addAuthInfo("digest", bytes("ann:secret"));
    zk.create("/mine", null, CREATOR_ALL_ACL, EPHEMERAL);
    final Stat before = zk.exists("/mine", true);
    zk.addWatch("/tree", AddWatchMode.PERSISTENT_RECURSIVE);
    crash();
    catchUp(zk);
    assertEquals(before, zk.exists("/mine", false));
    assertNotNull(zk.setData("/mine", null, 0));
    create("/tree", PERSISTENT);
    expectEvents("NodeDataChanged /mine", "NodeCreated /tree");
  }
}
