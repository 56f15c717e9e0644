<?xml version="1.0" encoding="UTF-8"?>
<!-- Beam's Flink job server, as the runner's jar and what it depends on. install.py fetches it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tfbackend</groupId>
  <artifactId>flink-job-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>2.70.0</version>
    </dependency>
  </dependencies>
</project>
