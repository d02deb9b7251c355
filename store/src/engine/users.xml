<!-- Warpwatch writes this file again at every start. -->
<clickhouse>
  <profiles>
    <default/>
    <warpwatch>
      <max_memory_usage>$QUERY_MEMORY</max_memory_usage>
      <max_threads>4</max_threads>
    </warpwatch>
  </profiles>
  <users>
    <!-- The engine starts as this user, which cannot have a password. -->
    <default>
      <password/>
      <profile>default</profile>
      <grants>
        <query>GRANT SYSTEM LISTEN ON *.*</query>
        <query>GRANT SELECT ON system.numbers</query>
      </grants>
    </default>
    <warpwatch>
      <password_sha256_hex>$PASSWORD_SHA256</password_sha256_hex>
      <profile>warpwatch</profile>
      <networks><ip>127.0.0.1</ip></networks>
    </warpwatch>
  </users>
</clickhouse>
