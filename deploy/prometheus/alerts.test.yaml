# For promtool. Each alert fires for its cause, and stays silent for what only looks like it.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an unhealthy pipeline, through a failover
    interval: 1m
    input_series:
      - series: 'millrace_pipeline_healthy{job="millrace", instance="one", pipeline="orders"}'
        values: 0x2 stale
      - series: 'millrace_pipeline_healthy{job="millrace", instance="two", pipeline="orders"}'
        values: _x3 0x10
      - series: 'millrace_pipeline_healthy{job="millrace", instance="two", pipeline="brief"}'
        values: 1 1 0 0 1x10
    alert_rule_test:
      - {alertname: MillracePipelineUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: MillracePipelineUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: millrace, pipeline: orders}
            exp_annotations:
              summary: orders is unhealthy. millrace status names the cause.

  - name: a stuck pipeline, but not a quiet, waking or suspended one
    interval: 1m
    input_series:
      - series: 'millrace_pipeline_last_commit_age_seconds{job="millrace", pipeline="stuck"}'
        values: 0+60x40
      - series: 'millrace_pipeline_uncommitted_records{job="millrace", pipeline="stuck"}'
        values: 5x40
      - series: 'millrace_pipeline_last_commit_age_seconds{job="millrace", pipeline="quiet"}'
        values: 0+60x40
      - series: 'millrace_pipeline_uncommitted_records{job="millrace", pipeline="quiet"}'
        values: 0x40
      - series: 'millrace_pipeline_last_commit_age_seconds{job="millrace", pipeline="waking"}'
        values: 0+60x31 0+60x8
      - series: 'millrace_pipeline_uncommitted_records{job="millrace", pipeline="waking"}'
        values: 0x29 5 5 0x8
      - series: 'millrace_pipeline_last_commit_age_seconds{job="millrace", pipeline="paused"}'
        values: 0+60x40
      - series: 'millrace_pipeline_uncommitted_records{job="millrace", pipeline="paused"}'
        values: 5x40
      - series: 'millrace_pipeline_suspended{job="millrace", pipeline="stuck"}'
        values: 0x40
      - series: 'millrace_pipeline_suspended{job="millrace", pipeline="paused"}'
        values: 1x40
    alert_rule_test:
      - {alertname: MillracePipelineNotCommitting, eval_time: 30m, exp_alerts: []}
      - alertname: MillracePipelineNotCommitting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, job: millrace, pipeline: stuck}
            exp_annotations:
              summary: stuck has records waiting and commits none. See millrace status.

  - name: lag, unless suspended
    interval: 1m
    input_series:
      - series: 'millrace_pipeline_lag_seconds{job="millrace", pipeline="orders"}'
        values: 400x20
      - series: 'millrace_pipeline_lag_seconds{job="millrace", pipeline="near"}'
        values: 200x20
      - series: 'millrace_pipeline_lag_seconds{job="millrace", pipeline="paused"}'
        values: 400x20
      - series: 'millrace_pipeline_suspended{job="millrace", pipeline="paused"}'
        values: 1x20
    alert_rule_test:
      - alertname: MillracePipelineLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, pipeline: orders}
            exp_annotations:
              summary: orders is over 5 minutes behind. Raise taskCount, or add workers.

  - name: missing replicas, but not during a restart
    interval: 1m
    input_series:
      - series: 'millrace_pipeline_missing_replicas{job="millrace", pipeline="orders"}'
        values: 1x20
      - series: 'millrace_pipeline_missing_replicas{job="millrace", pipeline="brief"}'
        values: 0x12 1x3 0x5
    alert_rule_test:
      - alertname: MillracePipelineMissingReplicas
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, pipeline: orders}
            exp_annotations:
              summary: orders has fewer tasks than its spec asks for. Add workers.

  - name: many rejects, but not a few or a quiet topic
    interval: 1m
    input_series:
      - series: 'millrace_rejected_records_total{job="millrace", pipeline="orders"}'
        values: 0+50x30
      - series: 'millrace_committed_records_total{job="millrace", pipeline="orders"}'
        values: 0+1000x30
      - series: 'millrace_rejected_records_total{job="millrace", pipeline="few"}'
        values: 0+5x30
      - series: 'millrace_committed_records_total{job="millrace", pipeline="few"}'
        values: 0+1000x30
      - series: 'millrace_rejected_records_total{job="millrace", pipeline="quiet"}'
        values: 0+0x30
      - series: 'millrace_committed_records_total{job="millrace", pipeline="quiet"}'
        values: 0+0x30
    alert_rule_test:
      - alertname: MillracePipelineRejecting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, pipeline: orders}
            exp_annotations:
              summary: orders rejects over 1% of its records. millrace rejects lists the causes.

  - name: a failing catalog
    interval: 1m
    input_series:
      - series: 'millrace_iceberg_failing{job="millrace", data_source="orders", table="outside"}'
        values: 1x15
      - series: 'millrace_iceberg_failing{job="millrace", data_source="orders", table="rows"}'
        values: 0x15
    alert_rule_test:
      - alertname: MillraceIcebergBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, data_source: orders, table: outside}
            exp_annotations:
              summary: Readers of orders (outside) see no new rows. See /v1/datasources.

  - name: merges that all fail, but not some
    interval: 1m
    input_series:
      - series: 'millrace_merges_total{job="millrace", data_source="orders", outcome="failed"}'
        values: 0+1x40
      - series: 'millrace_merges_total{job="millrace", data_source="orders", outcome="committed"}'
        values: 0+0x40
      - series: 'millrace_merges_total{job="millrace", data_source="some", outcome="failed"}'
        values: 0+1x40
      - series: 'millrace_merges_total{job="millrace", data_source="some", outcome="committed"}'
        values: 0+5x40
    alert_rule_test:
      - alertname: MillraceMergesFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, data_source: orders}
            exp_annotations:
              summary: Every merge of orders fails, so small files pile up. See /v1/datasources.

  - name: only a standby, but not a failover
    interval: 1m
    input_series:
      - series: 'up{job="millrace", instance="one"}'
        values: 1x10
      - series: 'millrace_supervisor_active{job="millrace", instance="one"}'
        values: 1 0 1 1 0x6
    alert_rule_test:
      - {alertname: MillraceNoActiveSupervisor, eval_time: 1m, exp_alerts: []}
      - {alertname: MillraceNoActiveSupervisor, eval_time: 2m, exp_alerts: []}
      - alertname: MillraceNoActiveSupervisor
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: millrace}
            exp_annotations:
              summary: No supervisor is active, so nothing is committed. Check the supervisors and their database.

  - name: no supervisor answers, beside a cluster that works
    interval: 1m
    input_series:
      - series: 'up{job="millrace", instance="one"}'
        values: 0x5
      - series: 'up{job="millrace-other"}'
        values: 1x5
      - series: 'millrace_supervisor_active{job="millrace-other"}'
        values: 1x5
      - series: 'up{job="node"}'
        values: 1x5
    alert_rule_test:
      - alertname: MillraceNoActiveSupervisor
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: millrace}
            exp_annotations:
              summary: No supervisor is active, so nothing is committed. Check the supervisors and their database.

  - name: a process that is down
    interval: 1m
    input_series:
      - series: 'up{job="millrace", instance="one"}'
        values: 0x10
      - series: 'up{job="millrace", instance="two"}'
        values: 1x10
      - series: 'up{job="node"}'
        values: 0x10
    alert_rule_test:
      - {alertname: MillraceProcessDown, eval_time: 4m, exp_alerts: []}
      - alertname: MillraceProcessDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, instance: one}
            exp_annotations:
              summary: one cannot be scraped. Check the process, its certificate and the read token.

  - name: a crash loop, but not one restart
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="millrace", instance="one"}'
        values: 0+60x5
      - series: 'process_start_time_seconds{job="millrace", instance="two"}'
        values: 0 0 120x3
    alert_rule_test:
      - alertname: MillraceProcessRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, instance: one}
            exp_annotations:
              summary: one keeps restarting. See its log, and whether it runs out of memory.

  - name: an upgrade that was left half done
    interval: 1m
    input_series:
      - series: 'millrace_build_info{job="millrace", instance="one", version="0.1.0"}'
        values: 1x70
      - series: 'millrace_build_info{job="millrace", instance="two", version="0.1.0"}'
        values: 1x5 stale
      - series: 'millrace_build_info{job="millrace", instance="two", version="0.2.0"}'
        values: _x6 1x64
    alert_rule_test:
      - {alertname: MillraceVersionsDiffer, eval_time: 65m, exp_alerts: []}
      - alertname: MillraceVersionsDiffer
        eval_time: 66m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace}
            exp_annotations:
              summary: The processes have different versions. Finish the upgrade.

  - name: one task more than a single worker could take
    interval: 1m
    input_series:
      - series: 'millrace_worker_capacity{job="millrace", instance="one"}'
        values: 16x80
      - series: 'millrace_worker_capacity{job="millrace", instance="two"}'
        values: 16x80
      - series: 'millrace_worker_tasks{job="millrace", instance="one"}'
        values: 8x80
      - series: 'millrace_worker_tasks{job="millrace", instance="two"}'
        values: 8x39 9x40
    alert_rule_test:
      - {alertname: MillraceNoSpareWorker, eval_time: 39m, exp_alerts: []}
      - alertname: MillraceNoSpareWorker
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace}
            exp_annotations:
              summary: If a worker is lost, the others have no room for its tasks. Add one.

  - name: a full disk
    interval: 1m
    input_series:
      - series: 'millrace_worker_disk_used_bytes{job="millrace", instance="one"}'
        values: 95x15
      - series: 'millrace_worker_disk_limit_bytes{job="millrace", instance="one"}'
        values: 100x15
      - series: 'millrace_worker_disk_used_bytes{job="millrace", instance="two"}'
        values: 50x15
      - series: 'millrace_worker_disk_limit_bytes{job="millrace", instance="two"}'
        values: 100x15
    alert_rule_test:
      - alertname: MillraceWorkerDiskFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, instance: one}
            exp_annotations:
              summary: one is near its --disk-limit, where it stops reading. Check the object store.

  - name: memory beyond what is promised
    interval: 1m
    input_series:
      - series: 'process_resident_memory_bytes{job="millrace", instance="one"}'
        values: 160x15
      - series: 'millrace_worker_memory_limit_bytes{job="millrace", instance="one"}'
        values: 100x15
      - series: 'process_resident_memory_bytes{job="millrace", instance="two"}'
        values: 140x15
      - series: 'millrace_worker_memory_limit_bytes{job="millrace", instance="two"}'
        values: 100x15
    alert_rule_test:
      - alertname: MillraceWorkerOverMemory
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, instance: one}
            exp_annotations:
              summary: one holds over 1.5 times its --memory-limit. Give each task 64 MiB or more.

  - name: a drained worker that was forgotten
    interval: 1m
    input_series:
      - series: 'millrace_worker_draining{job="millrace", instance="one"}'
        values: 1x70
      - series: 'millrace_worker_draining{job="millrace", instance="two"}'
        values: 0x70
    alert_rule_test:
      - {alertname: MillraceWorkerDrained, eval_time: 59m, exp_alerts: []}
      - alertname: MillraceWorkerDrained
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace, instance: one}
            exp_annotations:
              summary: one has taken no task for an hour. Stop it, or enable it again.
