import org.apache.solr.embedded.JettyConfig;
import org.apache.solr.embedded.JettySolrRunner;

/** One SolrCloud node on loopback. Takes its home directory and its port. */
public final class SolrNode {
    private SolrNode() { }

    public static void main(String[] arguments) throws Exception {
        JettyConfig jetty = JettyConfig.builder().setPort(Integer.parseInt(arguments[1])).build();
        new JettySolrRunner(arguments[0], jetty).start();
        Thread.currentThread().join();
    }
}
