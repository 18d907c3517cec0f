import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryUntilElapsed;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/** Gives each test a path of its own, clients that are closed after it, and ways to wait. */
abstract class InteropCase {
  static final String SERVERS = System.getenv("SERVERS");
  static final int PATIENCE_S = 60;
  static final int SESSION_TIMEOUT_MS = 20_000;

  private static final BufferedReader LAUNCHER =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  final ExecutorService threads = Executors.newCachedThreadPool();
  String root;
  private final Deque<AutoCloseable> resources = new ArrayDeque<>();

  /** A step that one of several clients takes. */
  interface Task {
    void run(CuratorFramework client) throws Exception;
  }

  @BeforeEach
  void nameRoot(TestInfo test) {
    root = "/" + test.getTestMethod().orElseThrow().getName();
  }

  @AfterEach
  void closeResources() throws Exception {
    threads.shutdownNow();
    for (AutoCloseable resource : resources) {
      resource.close();
    }
  }

  <T extends AutoCloseable> T closedAfter(T resource) {
    resources.push(resource);
    return resource;
  }

  CuratorFramework curator() throws InterruptedException {
    var retry = new RetryUntilElapsed(PATIENCE_S * 1000, 100);
    var client = CuratorFrameworkFactory.newClient(SERVERS, SESSION_TIMEOUT_MS, 15_000, retry);
    closedAfter(client).start();
    assertTrue(client.blockUntilConnected(PATIENCE_S, TimeUnit.SECONDS));
    return client;
  }

  /** Starts the task on that many clients at once, each with a session and a thread. */
  List<Future<?>> startClients(int count, Task task) throws InterruptedException {
    List<CuratorFramework> clients = new ArrayList<>();
    while (clients.size() < count) {
      clients.add(curator());
    }
    List<Future<?>> running = new ArrayList<>();
    for (CuratorFramework client : clients) {
      running.add(threads.submit(() -> {
        task.run(client);
        return null;
      }));
    }
    return running;
  }

  static void finish(List<Future<?>> running) throws Exception {
    for (Future<?> each : running) {
      each.get(PATIENCE_S, TimeUnit.SECONDS);
    }
  }

  /** Has the launcher kill -9 every server and start them again. */
  static void crash() throws IOException {
    askLauncher("@crash");
  }

  /** Has the launcher kill -9 the leader, and start it again once another has taken over. */
  static void crashLeader() throws IOException {
    askLauncher("@crash-leader");
  }

  private static void askLauncher(String request) throws IOException {
    System.out.println(request);
    assertEquals("done", LAUNCHER.readLine());
  }

  static <T> void awaitEquals(T expected, Callable<T> actual) throws Exception {
    Instant deadline = Instant.now().plusSeconds(PATIENCE_S);
    T value = actual.call();
    while (!expected.equals(value) && Instant.now().isBefore(deadline)) {
      Thread.sleep(10);
      value = actual.call();
    }
    assertEquals(expected, value);
  }

  static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
    T item = queue.poll(PATIENCE_S, TimeUnit.SECONDS);
    assertNotNull(item, "nothing arrived");
    return item;
  }

  static byte[] bytes(Object text) {
    return text.toString().getBytes(UTF_8);
  }

  static String text(byte[] data) {
    return new String(data, UTF_8);
  }
}
