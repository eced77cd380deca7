# A job is a cluster. Rules on the active supervisor's metrics drop the instance, so that a failover restarts no alert.
groups:
  - name: millrace-pipelines
    rules:
      - alert: MillracePipelineUnhealthy
        expr: min by (job, pipeline) (millrace_pipeline_healthy) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is unhealthy. millrace status names the cause."

      # The age alone also grows on a quiet topic. Both periods must exceed every intermediateHandoffPeriod.
      - alert: MillracePipelineNotCommitting
        expr: |
          max by (job, pipeline) (millrace_pipeline_last_commit_age_seconds) > 900
          and on (job, pipeline) millrace_pipeline_uncommitted_records > 0
          unless on (job, pipeline) millrace_pipeline_suspended == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has records waiting and commits none. See millrace status."

      - alert: MillracePipelineLagging
        expr: |
          max by (job, pipeline) (millrace_pipeline_lag_seconds) > 300
          unless on (job, pipeline) millrace_pipeline_suspended == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is over 5 minutes behind. Raise taskCount, or add workers."

      - alert: MillracePipelineMissingReplicas
        expr: max by (job, pipeline) (millrace_pipeline_missing_replicas) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has fewer tasks than its spec asks for. Add workers."

      - alert: MillracePipelineRejecting
        expr: |
          sum by (job, pipeline) (rate(millrace_rejected_records_total[15m]))
          / sum by (job, pipeline) (rate(millrace_committed_records_total[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} rejects over 1% of its records. millrace rejects lists the causes."

  - name: millrace-tables
    rules:
      - alert: MillraceIcebergBehind
        expr: max by (job, data_source, table) (millrace_iceberg_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Readers of {{ $labels.data_source }} ({{ $labels.table }}) see no new rows. See /v1/datasources."

      - alert: MillraceMergesFailing
        expr: |
          sum by (job, data_source) (increase(millrace_merges_total{outcome="failed"}[15m])) > 0
          unless sum by (job, data_source) (increase(millrace_merges_total{outcome="committed"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Every merge of {{ $labels.data_source }} fails, so small files pile up. See /v1/datasources."

  - name: millrace-processes
    rules:
      - alert: MillraceNoActiveSupervisor
        expr: |
          count by (job) (up{job=~"millrace.*"})
          unless on (job) millrace_supervisor_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No supervisor is active, so nothing is committed. Check the supervisors and their database.

      - alert: MillraceProcessDown
        expr: up{job=~"millrace.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check the process, its certificate and the read token."

      - alert: MillraceProcessRestarting
        expr: changes(process_start_time_seconds{job=~"millrace.*"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. See its log, and whether it runs out of memory."

      - alert: MillraceVersionsDiffer
        expr: count by (job) (count by (job, version) (millrace_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The processes have different versions. Finish the upgrade.

      - alert: MillraceNoSpareWorker
        expr: |
          sum by (job) (millrace_worker_tasks)
          > sum by (job) (millrace_worker_capacity) - max by (job) (millrace_worker_capacity)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: If a worker is lost, the others have no room for its tasks. Add one.

      - alert: MillraceWorkerDiskFull
        expr: millrace_worker_disk_used_bytes / millrace_worker_disk_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its --disk-limit, where it stops reading. Check the object store."

      - alert: MillraceWorkerOverMemory
        expr: process_resident_memory_bytes / millrace_worker_memory_limit_bytes > 1.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 1.5 times its --memory-limit. Give each task 64 MiB or more."

      - alert: MillraceWorkerDrained
        expr: millrace_worker_draining == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has taken no task for an hour. Stop it, or enable it again."
