<!-- Warpwatch writes this file again at every start. -->
<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <http_port>$PORT</http_port>
  <users_config>users.xml</users_config>
  <shutdown_wait_unfinished>1</shutdown_wait_unfinished>

  <max_server_memory_usage>$SERVER_MEMORY</max_server_memory_usage>
  <mark_cache_size>134217728</mark_cache_size>

  <!-- The engine may sit beside a training job, so it keeps few threads. -->
  <background_pool_size>2</background_pool_size>
  <!-- MergeTree's defaults refuse a pool with fewer than 25 slots. -->
  <background_merges_mutations_concurrency_ratio>16</background_merges_mutations_concurrency_ratio>
  <background_schedule_pool_size>2</background_schedule_pool_size>
  <background_common_pool_size>2</background_common_pool_size>
  <background_move_pool_size>1</background_move_pool_size>
  <background_fetches_pool_size>1</background_fetches_pool_size>
  <max_thread_pool_free_size>16</max_thread_pool_free_size>
  <memory_worker_period_ms>1000</memory_worker_period_ms>
</clickhouse>
