import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.queue.DistributedQueue;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceType;
import org.junit.jupiter.api.Test;

/** Curator's elections, queue, barriers, counter and service discovery. */
class CuratorCoordinationTest extends InteropCase {
  private static final List<Integer> ITEMS = IntStream.range(0, 40).boxed().toList();

  @Test
  void leaderLatchPassesOnInOrderOfArrival() throws Exception {
    List<LeaderLatch> latches = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      LeaderLatch latch = new LeaderLatch(curator(), root, "member " + i);
      latch.start();
      latches.add(latch);
      awaitEquals(true, () -> latch.getOurPath() != null);
    }
    for (LeaderLatch latch : latches) {
      assertTrue(latch.await(PATIENCE_S, SECONDS));
      assertEquals(List.of(latch), latches.stream().filter(LeaderLatch::hasLeadership).toList());
      assertEquals(latch.getId(), latch.getLeader().getId());
      latch.close();
    }
  }

  @Test
  void leaderSelectorGivesEveryoneTurns() throws Exception {
    AtomicInteger leaders = new AtomicInteger();
    AtomicInteger mostLeaders = new AtomicInteger();
    List<AtomicInteger> terms = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      AtomicInteger own = new AtomicInteger();
      terms.add(own);
      var selector = new LeaderSelector(curator(), root, new LeaderSelectorListenerAdapter() {
        @Override
        public void takeLeadership(CuratorFramework client) throws Exception {
          mostLeaders.accumulateAndGet(leaders.incrementAndGet(), Math::max);
          client.checkExists().forPath(root);
          own.incrementAndGet();
          leaders.decrementAndGet();
        }
      });
      selector.autoRequeue();
      closedAfter(selector).start();
    }
    awaitEquals(true, () -> terms.stream().allMatch(count -> count.get() >= 5));
    assertEquals(1, mostLeaders.get());
  }

  @Test
  void queueDeliversInOrder() throws Exception {
    assertEquals(ITEMS, passThroughQueue(1));
  }

  @Test
  void queueGivesEachItemToOneConsumer() throws Exception {
    assertEquals(ITEMS, passThroughQueue(3).stream().sorted().toList());
  }

  private List<Integer> passThroughQueue(int consumers) throws Exception {
    BlockingQueue<Integer> taken = new LinkedBlockingQueue<>();
    for (int i = 0; i < consumers; i++) {
      startQueue(new QueueConsumer<>() {
        @Override
        public void consumeMessage(Integer item) {
          taken.add(item);
        }

        @Override
        public void stateChanged(CuratorFramework client, ConnectionState state) {}
      });
    }
    DistributedQueue<Integer> producer = startQueue(null);
    for (int item : ITEMS) {
      producer.put(item);
    }
    awaitEquals(true, () -> taken.containsAll(ITEMS));
    return List.copyOf(taken);
  }

  private DistributedQueue<Integer> startQueue(QueueConsumer<Integer> consumer) throws Exception {
    var serializer = new QueueSerializer<Integer>() {
      @Override
      public byte[] serialize(Integer item) {
        return bytes(item);
      }

      @Override
      public Integer deserialize(byte[] data) {
        return Integer.valueOf(text(data));
      }
    };
    var queue = QueueBuilder.builder(curator(), consumer, serializer, root).buildQueue();
    closedAfter(queue).start();
    return queue;
  }

  @Test
  void barrierHoldsUntilRemoved() throws Exception {
    var barrier = new DistributedBarrier(curator(), root);
    barrier.setBarrier();
    var waiters = startClients(3, client -> new DistributedBarrier(client, root).waitOnBarrier());
    assertFalse(barrier.waitOnBarrier(200, MILLISECONDS));
    assertFalse(waiters.stream().anyMatch(waiter -> waiter.isDone()));
    barrier.removeBarrier();
    finish(waiters);
  }

  @Test
  void doubleBarrierOpensAtItsCount() throws Exception {
    AtomicInteger arrived = new AtomicInteger();
    AtomicInteger worked = new AtomicInteger();
    finish(startClients(5, client -> {
      var barrier = new DistributedDoubleBarrier(client, root, 5);
      arrived.incrementAndGet();
      assertTrue(barrier.enter(PATIENCE_S, SECONDS));
      assertEquals(5, arrived.get());
      worked.incrementAndGet();
      assertTrue(barrier.leave(PATIENCE_S, SECONDS));
      assertEquals(5, worked.get());
    }));
  }

  @Test
  void atomicLongGivesEachValueOnce() throws Exception {
    BlockingQueue<Integer> values = new LinkedBlockingQueue<>();
    finish(startClients(4, client -> {
      var counter = new DistributedAtomicLong(client, root, new RetryNTimes(10_000, 1));
      for (int i = 0; i < ITEMS.size() / 4; i++) {
        values.add(counter.increment().preValue().intValue());
      }
    }));
    assertEquals(ITEMS, values.stream().sorted().toList());
  }

  @Test
  void discoveryRotatesOverLiveInstances() throws Exception {
    var provider = discovery(curator()).serviceProviderBuilder().serviceName("api").build();
    closedAfter(provider).start();
    CuratorFramework doomed = curator();
    discovery(doomed).registerService(instance("doomed"));
    discovery(curator()).registerService(instance("steady"));
    awaitEquals(2, () -> provider.getAllInstances().size());
    var picked = List.of(provider.getInstance().getId(), provider.getInstance().getId());
    assertEquals(Set.of("doomed", "steady"), new HashSet<>(picked));
    doomed.close();
    awaitEquals(1, () -> provider.getAllInstances().size());
    assertEquals("steady", provider.getInstance().getId());
  }

  /** Left unclosed, so that only the end of its session can remove an instance. */
  private ServiceDiscovery<Void> discovery(CuratorFramework client) throws Exception {
    var builder = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath(root);
    ServiceDiscovery<Void> discovery = builder.build();
    discovery.start();
    return discovery;
  }

  private static ServiceInstance<Void> instance(String id) {
    return new ServiceInstance<>(
        "api", id, "127.0.0.1", null, null, null, 0, ServiceType.DYNAMIC, null, true);
  }
}
