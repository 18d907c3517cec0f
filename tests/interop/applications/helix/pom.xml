<?xml version="1.0" encoding="UTF-8"?>
<!-- Helix's controller, its admin tool and its example participant. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringkeeper</groupId>
  <artifactId>helix</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <wanted.version>1.4.3</wanted.version>
  </properties>

  <dependencies>
    <!-- The first logger on the classpath wins, and this one needs no configuration. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
    <dependency>
      <groupId>org.apache.helix</groupId>
      <artifactId>helix-core</artifactId>
      <version>${wanted.version}</version>
    </dependency>
  </dependencies>
</project>
