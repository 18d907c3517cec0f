<!-- Without a configuration Logback prints every debug line to stdout, which slows the server
     and buries zkCli's output. -Dlog.level=INFO shows more. -->
<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger{0}: %msg%n</pattern>
    </encoder>
  </appender>
  <root level="${log.level:-ERROR}">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
