import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.cache.NodeCache;
import org.apache.curator.framework.recipes.cache.PathChildrenCache;
import org.apache.curator.framework.recipes.cache.TreeCache;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Curator's caches. The three older ones are deprecated, and still what most programs use. */
@SuppressWarnings("deprecation")
class CuratorCacheTest extends InteropCase {
  private final BlockingQueue<String> events = new LinkedBlockingQueue<>();
  private CuratorFramework writer;

  @BeforeEach
  void createRoot() throws Exception {
    writer = curator();
    writer.create().forPath(root, bytes("root"));
  }

  private void record(Object type, ChildData node) {
    events.add(node == null ? type.toString() : type + " " + describe(node));
  }

  private String describe(ChildData node) {
    return node.getPath().substring(root.length()) + "=" + text(node.getData());
  }

  /** Creates, changes and deletes a node, expecting an event of the given name for each. */
  private void expectLifeOf(String path, String added, String updated, String removed)
      throws Exception {
    writer.create().forPath(root + path, bytes("one"));
    assertEquals(added + " " + path + "=one", next(events));
    writer.setData().forPath(root + path, bytes("two"));
    assertEquals(updated + " " + path + "=two", next(events));
    writer.delete().forPath(root + path);
    assertEquals(removed + " " + path + "=two", next(events));
  }

  @Test
  void nodeCacheFollowsOneNode() throws Exception {
    NodeCache cache = closedAfter(new NodeCache(curator(), root + "/a"));
    cache.start(true);
    cache.getListenable().addListener(() -> record("now", cache.getCurrentData()));
    writer.create().forPath(root + "/a", bytes("one"));
    assertEquals("now /a=one", next(events));
    writer.setData().forPath(root + "/a", bytes("two"));
    assertEquals("now /a=two", next(events));
    writer.delete().forPath(root + "/a");
    assertEquals("now", next(events));
  }

  @Test
  void pathChildrenCacheFollowsChildren() throws Exception {
    var cache = closedAfter(new PathChildrenCache(curator(), root, true));
    cache.getListenable().addListener((client, event) -> {
      if (!event.getType().name().startsWith("CONNECTION")) {
        record(event.getType(), event.getData());
      }
    });
    cache.start(PathChildrenCache.StartMode.POST_INITIALIZED_EVENT);
    assertEquals("INITIALIZED", next(events));
    expectLifeOf("/a", "CHILD_ADDED", "CHILD_UPDATED", "CHILD_REMOVED");
  }

  @Test
  void treeCacheFollowsDescendants() throws Exception {
    writer.create().forPath(root + "/a", bytes("a"));
    TreeCache cache = closedAfter(new TreeCache(curator(), root));
    cache.getListenable().addListener((client, event) -> record(event.getType(), event.getData()));
    cache.start();
    assertEquals("NODE_ADDED =root", next(events));
    assertEquals("NODE_ADDED /a=a", next(events));
    assertEquals("INITIALIZED", next(events));
    expectLifeOf("/a/b", "NODE_ADDED", "NODE_UPDATED", "NODE_REMOVED");
  }

  @Test
  void curatorCacheFollowsDescendants() throws Exception {
    writer.create().forPath(root + "/a", bytes("a"));
    CuratorCache cache = closedAfter(CuratorCache.build(curator(), root));
    cache.listenable().addListener(CuratorCacheListener.builder()
        .forAll((type, before, after) -> record(type, after == null ? before : after))
        .forInitialized(() -> events.add("INITIALIZED"))
        .build());
    cache.start();
    assertEquals("NODE_CREATED =root", next(events));
    assertEquals("NODE_CREATED /a=a", next(events));
    assertEquals("INITIALIZED", next(events));
    expectLifeOf("/a/b", "NODE_CREATED", "NODE_CHANGED", "NODE_DELETED");
  }

  @Test
  void everyCacheConvergesAfterTheLeaderDies() throws Exception {
    NodeCache node = closedAfter(new NodeCache(curator(), root + "/0"));
    node.start();
    var children = closedAfter(new PathChildrenCache(curator(), root, true));
    children.start();
    final TreeCache tree = closedAfter(new TreeCache(curator(), root)).start();
    CuratorCache all = closedAfter(CuratorCache.build(curator(), root));
    all.start();

    Map<String, String> written = new TreeMap<>();
    for (int i = 0; i < 100; i++) {
      if (i == 50) {
        crashLeader();
      }
      writer.create().orSetData().forPath(root + "/" + i % 7, bytes(i));
      written.put(root + "/" + i % 7, "" + i);
    }
    awaitEquals(written, () -> contents(children.getCurrentData().stream()));
    awaitEquals(written, () -> contents(all.stream()));
    awaitEquals(written, () -> contents(Stream.ofNullable(tree.getCurrentChildren(root))
        .flatMap(found -> found.values().stream())));
    awaitEquals(Map.of(root + "/0", "98"),
        () -> contents(Stream.ofNullable(node.getCurrentData())));
  }

  private Map<String, String> contents(Stream<ChildData> nodes) {
    Map<String, String> contents = new TreeMap<>();
    nodes.forEach(node -> contents.put(node.getPath(), text(node.getData())));
    contents.remove(root);
    return contents;
  }
}
