# Prometheus rules for gpudoctor's metrics, from the timer or from the Kubernetes agent.
groups:
  - name: gpudoctor
    rules:
      - alert: GpuUnhealthy
        expr: gpudoctor_verdict{verdict="unhealthy"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a GPU fault. Run `gpudoctor check --level passive` there."
      - alert: GpuFaultyButInService
        expr: gpudoctor_node_over_cap == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has a GPU fault and still takes pods. Its condition says why."
      - alert: GpuStateUnknown
        expr: gpudoctor_verdict{verdict="unknown"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "gpudoctor cannot tell whether the GPUs of {{ $labels.instance }} work."
      - alert: GpuDegraded
        expr: gpudoctor_verdict{verdict="degraded"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had a GPU warning for an hour."
      # A timer that has stopped leaves its last file behind, and an agent takes its metrics with it.
      # A node that has left the cluster is no longer a target, so it has no `up`.
      - alert: GpuCheckStopped
        expr: time() - last_over_time(gpudoctor_last_run_timestamp_seconds[1d]) > 900 and on (job, instance) up
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpudoctor has stopped checking {{ $labels.instance }}."
