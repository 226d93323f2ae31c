# Alerts for finishd. The scrape job must be named finishd.
groups:
  - name: finishd
    rules:
      - alert: FinishdDown
        expr: up{job="finishd"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "finishd does not answer"
          description: "Look at systemctl status and the journal. Endings wait in the scheduler's log meanwhile."

      - alert: FinishdStageStuck
        expr: finishd_stage_alive == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The stage {{ $labels.stage }} is stuck"
          description: "Look for a hung filesystem under the logs or the state folder."

      - alert: FinishdStageFailing
        expr: finishd_stage_failures > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The stage {{ $labels.stage }} keeps failing"
          description: "finishd status has the error; a full disk is the usual cause."

      - alert: FinishdJobLogsUnreadable
        expr: finishd_stage_problem{stage=~"triage|worker"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Job logs cannot be read, so most verdicts are unknown"
          description: "For private homes, install systemd/drop-ins/read-as-owner.conf. /healthz has the details."

      - alert: FinishdStageProblem
        expr: finishd_stage_problem{stage!~"triage|worker"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The stage {{ $labels.stage }} cannot do its job"
          description: "finishd status has the reason and the remedy."

      - alert: FinishdStoreUnreadable
        expr: finishd_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store cannot be read"
          description: "Run finishd doctor."

      - alert: FinishdSourceUnreadable
        expr: finishd_source_up == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} cannot be read"
          description: "Run finishd doctor as the daemon's account."

      - alert: FinishdSourcePartlyRead
        expr: finishd_source_partial == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some files of {{ $labels.source }} cannot be read"
          description: "finishd status names one. Only their owners' endings are missed."

      - alert: FinishdSourceBehind
        expr: finishd_source_unread_bytes > 10e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "finishd is behind on {{ $labels.source }}"
          description: "This is normal while an old log is read for the first time."

      - alert: FinishdSacctBehind
        expr: finishd_sacct_behind_seconds > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "finishd is behind slurmdbd"
          description: "Jobs that end now may be purged before they can be restarted. Check slurmdbd."

      - alert: FinishdBrokerUnavailable
        expr: finishd_broker_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.link }} cannot use RabbitMQ"
          description: "finishd status has the reason. Messages wait in the store meanwhile."

      - alert: FinishdBacklogOld
        expr: finishd_backlog_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait long for {{ $labels.stage }}"
          description: "Endings older than restart.max_age_s are not restarted. See finishd status."

      - alert: FinishdGap
        expr: delta(finishd_set_aside{kind="gap"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records vanished before they were read"
          description: "See finishd status --set-aside, and keep more archives of the log."

      - alert: FinishdMalformedRecords
        expr: delta(finishd_set_aside{kind="malformed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records could not be understood"
          description: "See finishd status --set-aside."

      - alert: FinishdOutage
        expr: finishd_incidents_open{kind="outage"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Jobs of several users fail alike on many nodes"
          description: "finishd incidents has the cause and examples. Jobs that have opted in wait for its end."

      - alert: FinishdBadNode
        expr: finishd_bad_node{status="suspect"} == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Failures follow the node {{ $labels.node }}"
          description: "finishd nodes has the evidence, and says why it is not drained."

      - alert: FinishdNodeDrained
        expr: finishd_bad_node{status="drained"} == 1
        labels: {severity: warning}
        annotations:
          summary: "finishd has drained the node {{ $labels.node }}"
          description: "finishd nodes has the evidence. It stays out until a person or the health check returns it."

      - alert: FinishdJobsWaitLong
        expr: finishd_jobs_waiting{waits_for!="paused"} > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Jobs have been waiting for two hours ({{ $labels.waits_for }})"
          description: "See finishd status. finishd incidents close ends an outage, and finishd retry lets jobs go."

      - alert: FinishdAlertsNotPublished
        expr: finishd_stage_warning{stage="alerts"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The broker does not take incidents and revised verdicts"
          description: "All other messages flow. finishd doctor says what to import."

      - alert: FinishdJobsSilent
        expr: finishd_incidents_open{kind="silence"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Many running jobs have fallen silent together"
          description: "Check the filesystems and the network. finishd incidents has the users and nodes."

      - alert: FinishdGpusStalled
        expr: finishd_stalled_gpus >= 8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs that make no progress hold {{ $value }} GPUs"
          description: "finishd running names them, and says why they are not stopped."

      - alert: FinishdBreakerOpen
        expr: finishd_breakers_open > 0
        labels: {severity: critical}
        annotations:
          summary: "A storm of restarts has opened the breaker"
          description: "Find the common cause with finishd jobs --failed, then run finishd resume."

      - alert: FinishdRestartsFailing
        expr: increase(finishd_decisions_total{decision="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scheduler did not take a restart"
          description: "See finishd jobs --decision failed; the usual cause is missing rights."

      - alert: FinishdPausedForLong
        expr: finishd_restarts_paused == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Restarts have been paused for a day"
          description: "finishd status says by whom. Run finishd resume."

      - alert: FinishdReloadRefused
        expr: finishd_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config or the rules are bad, and the next start will fail"
          description: "Run finishd doctor, correct the file and reload."

      - alert: FinishdModelFailing
        expr: increase(finishd_llm_failures_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The model does not answer"
          description: "Failures that no rule knows are unknown meanwhile. Run finishd doctor."

      - alert: FinishdDiskLow
        expr: finishd_store_free_bytes < 1e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The state folder's disk is nearly full"
          description: "Make room, or lower retention_days."
