<!-- Only for fetching OkHttp. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>zerohttp</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.squareup.okhttp3</groupId>
      <artifactId>okhttp</artifactId>
      <version>4.12.0</version>
    </dependency>
  </dependencies>
</project>
