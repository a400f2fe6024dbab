# Alert rules for the metrics of cronward. Name this file under rule_files in prometheus.yml.
groups:
  - name: cronward
    rules:
      - alert: CronwardDown
        expr: time() - cronward_updated_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "cronward on {{ $labels.instance }} has stopped, so no job runs"
      - alert: CronwardDegraded
        expr: cronward_degraded > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "cronward on {{ $labels.instance }} is degraded; see cronctl status"
      - alert: CronwardFileBroken
        expr: cronward_load_errors > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A job file or crontab on {{ $labels.instance }} has errors; see cronctl check"
      - alert: CronwardJobFailing
        expr: cronward_job_failing == 1 unless cronward_job_queue_depth > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is failing or late on {{ $labels.instance }}; see cronctl why {{ $labels.name }}"
      - alert: CronwardBreakerOpen
        expr: cronward_job_breaker_state == 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is stopped by its breaker on {{ $labels.instance }}"
      - alert: CronwardJobStuckInQueue
        expr: cronward_job_queue_depth > 0 unless cronward_job_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.name }} have been waiting for an hour on {{ $labels.instance }}"
