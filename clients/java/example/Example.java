import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.ExponentialBackoffRetry;
import ringkeeper.Lease;
import ringkeeper.RingkeeperMutex;

/** Takes a lock, and works while it holds it. Its argument is the server's host:port. */
final class Example {
  public static void main(String[] arguments) throws Exception {
    String servers = arguments.length > 0 ? arguments[0] : "127.0.0.1:2181";
    var retry = new ExponentialBackoffRetry(100, 5);
    try (var client = CuratorFrameworkFactory.newClient(servers, retry)) {
      client.start();
      var lock = new RingkeeperMutex(client, "/locks/index");
      lock.acquire();
      try {
        Lease lease = lock.lease();
        for (int step = 0; step < 3 && !lease.lost().isDone(); step++) {
          System.out.println("step " + step + " with fencing token " + lease.token());
        }
      } finally {
        lock.release();
      }
    }
  }
}
