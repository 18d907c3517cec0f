<?xml version="1.0" encoding="UTF-8"?>
<!-- HBase's master and region server. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringkeeper</groupId>
  <artifactId>hbase</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <wanted.version>2.6.4-hadoop3</wanted.version>
  </properties>

  <dependencies>
    <!-- The first logger on the classpath wins, and this one needs no configuration. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase</groupId>
      <artifactId>hbase-server</artifactId>
      <version>${wanted.version}</version>
    </dependency>
  </dependencies>
</project>
