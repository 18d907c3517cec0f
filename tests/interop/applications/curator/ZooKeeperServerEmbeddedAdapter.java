package org.apache.curator.test;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.regex.Pattern;

/**
 * Makes each server of Curator's tests a process that runs the lines of SERVER_COMMAND.
 *
 * <p>Curator's harness has a class of this name, which starts ZooKeeper inside the JVM. This one
 * comes earlier on the classpath, so the harness and the tests run as Maven delivered them.
 */
public class ZooKeeperServerEmbeddedAdapter implements ZooKeeperMainFace {
  private static final InetAddress HOST = InetAddress.getLoopbackAddress();
  private static final int PATIENCE_S = 60;
  /** Tests set these system properties for a server that they believe shares their JVM. */
  private static final Pattern SERVER_PROPERTY =
      Pattern.compile("znode\\..*|zookeeper\\.extendedTypesEnabled|readonlymode\\.enabled");

  private Process process;
  private int port;

  @Override
  public void start(QuorumPeerConfigBuilder builder) {
    try {
      Properties settings = builder.buildProperties();
      port = Integer.parseInt(settings.getProperty("clientPort"));
      if (port == 0) {
        try (ServerSocket free = new ServerSocket(0, 1, HOST)) {
          port = free.getLocalPort();
        }
      }
      process = new ProcessBuilder(command(write(settings))).inheritIO().start();
      awaitAnswer(settings.containsKey("server." + builder.getInstanceSpec().getServerId()));
    } catch (Exception e) {
      kill();
      throw new FailedServerStartException(e);
    }
  }

  private Path write(Properties settings) throws IOException {
    settings.setProperty("clientPort", Integer.toString(port));
    settings.setProperty("clientPortAddress", HOST.getHostAddress());
    settings.setProperty("admin.enableServer", "false");
    // Hundreds of servers start, and each writes little.
    settings.setProperty("preAllocSize", "1024");
    Path file = Files.createTempFile("zoo", ".cfg");
    try (OutputStream out = Files.newOutputStream(file)) {
      settings.store(out, null);
    }
    return file;
  }

  private static List<String> command(Path settings) {
    List<String> words = new ArrayList<>(System.getenv("SERVER_COMMAND").lines().toList());
    for (String name : System.getProperties().stringPropertyNames()) {
      if (SERVER_PROPERTY.matcher(name).matches()) {
        words.add(1, "-D" + name + "=" + System.getProperty(name));
      }
    }
    words.add(settings.toString());
    return words;
  }

  /** A cluster's members are started one by one, so the first cannot be expected to serve. */
  private void awaitAnswer(boolean member) throws IOException, InterruptedException {
    Instant deadline = Instant.now().plusSeconds(PATIENCE_S);
    while (!status().contains(member ? "\n" : "Mode: ")) {
      if (!process.isAlive() || Instant.now().isAfter(deadline)) {
        throw new IOException("the server on port " + port + " did not start");
      }
      Thread.sleep(20);
    }
  }

  private String status() {
    try (Socket socket = new Socket(HOST, port)) {
      socket.setSoTimeout(5000);
      socket.getOutputStream().write("srvr".getBytes(US_ASCII));
      return new String(socket.getInputStream().readAllBytes(), US_ASCII);
    } catch (IOException notYet) {
      return "";
    }
  }

  @Override
  public int getClientPort() {
    return port;
  }

  @Override
  public void kill() {
    if (process != null) {
      process.destroyForcibly().onExit().join();
    }
  }

  /** Stops the server, and fails the test if it had crashed. */
  @Override
  public void close() {
    if (!process.isAlive()) {
      throw new IllegalStateException("the server had exited with " + process.exitValue());
    }
    process.destroy();
    process.onExit().join();
  }
}
