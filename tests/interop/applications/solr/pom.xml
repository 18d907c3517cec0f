<?xml version="1.0" encoding="UTF-8"?>
<!-- Solr, and the test framework that starts it inside Jetty. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringkeeper</groupId>
  <artifactId>solr</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <wanted.version>9.10.1</wanted.version>
  </properties>

  <dependencies>
    <!-- The first logger on the classpath wins, and this one needs no configuration. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
    <dependency>
      <groupId>org.apache.solr</groupId>
      <artifactId>solr-test-framework</artifactId>
      <version>${wanted.version}</version>
    </dependency>
  </dependencies>
</project>
