# For a Prometheus with no operator, use the contents of `spec` as a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rollcall
  namespace: rollcall-system
spec:
  groups:
    - name: rollcall-admission
      rules:
        - alert: RollcallDown
          expr: absent(rollcall_build_info)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of Rollcall can be scraped. While none answers, no group can start.
        # This is the API server's own metric, so it also counts failures from a wrong certificate and a closed port.
        - alert: RollcallUnreachable
          expr: |
            sum(
              increase(apiserver_admission_webhook_rejection_count{name=~".+[.]rollcall[.]dev", name!="probe.rollcall.dev", error_type="calling_webhook_error"}[5m])
            ) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The API server rejects objects because its calls to Rollcall fail.
        - alert: RollcallCertificateExpiring
          expr: min(rollcall_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Rollcall's certificate expires within two weeks. After that, no group can start.
        - alert: RollcallCertificateUnusable
          expr: sum(increase(rollcall_certificate_reload_failures_total[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: Rollcall cannot use its new certificate. It serves the old one, and a new replica cannot start.
        - alert: RollcallPanicked
          expr: sum by (route) (increase(rollcall_reviews_total{verdict="panicked"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: A bug in Rollcall has denied an object at {{ $labels.route }}. Its log says where.
        - alert: RollcallSlow
          expr: |
            histogram_quantile(0.99, sum by (le) (rate(rollcall_review_duration_seconds_bucket{route=~".+-pod"}[5m]))) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The 99th percentile of Rollcall's admission latency is over 500 ms.
    - name: rollcall-controllers
      rules:
        - alert: RollcallNoLeader
          expr: sum(rollcall_leader) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of Rollcall runs the controllers. Pods that wait, or need files, do not start.
        - alert: RollcallWatchFailing
          expr: sum by (controller, kind) (increase(rollcall_watch_errors_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Rollcall's {{ $labels.controller }} controller cannot watch {{ $labels.kind }}. Its log says why.
        - alert: RollcallNamespaceOverBudget
          expr: max by (watched_namespace) (rollcall_namespace_over_budget) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Namespace {{ $labels.watched_namespace }} is over its budget. Rollcall does not update its jobs' files, start barriers or RBAC objects.
        - alert: RollcallNamespaceNearBudget
          expr: |
            max by (watched_namespace) (rollcall_namespace_cache_bytes) > 0.8 * scalar(max(rollcall_namespace_budget_bytes))
          for: 15m
          labels: {severity: info}
          annotations:
            summary: Namespace {{ $labels.watched_namespace }} uses over 80% of its budget. Once the budget is exceeded, Rollcall stops serving its jobs.
        - alert: RollcallJobsBlocked
          # A job in a crash loop is whole for as long as each of its runs lasts.
          expr: sum by (kind) (max_over_time(rollcall_jobs{state="blocked"}[3m])) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: Some {{ $labels.kind }} has been blocked for half an hour. `rollcall status` shows which members are missing.
        - alert: RollcallNodeFailing
          expr: sum by (node) (increase(rollcall_node_failures_total[6h])) >= 3
          labels: {severity: warning}
          annotations:
            summary: Members on node {{ $labels.node }} have caused at least 3 incidents in 6 hours. `rollcall status -A` shows whether several jobs suspect it.
