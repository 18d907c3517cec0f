<?xml version="1.0" encoding="UTF-8"?>
<!-- Kafka's broker and command-line tools, from the last series that uses ZooKeeper. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringkeeper</groupId>
  <artifactId>kafka</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <wanted.version>3.9.1</wanted.version>
  </properties>

  <dependencies>
    <!-- The first logger on the classpath wins, and this one needs no configuration. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${wanted.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${wanted.version}</version>
    </dependency>
  </dependencies>
</project>
