# promtool test rules alerts_test.yml
# In each case the host "bad" must alert, and the host "good" must not.
rule_files: [alerts.yml]

tests:
  - input_series:
      - {series: 'up{instance="bad", job="finishd"}', values: 1x10 0x30}
      - {series: 'up{instance="good", job="finishd"}', values: 1x10 0x2 1x28}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, job: finishd, severity: critical}
            exp_annotations:
              summary: "finishd does not answer"
              description: "Look at systemctl status and the journal. Endings wait in the scheduler's log meanwhile."

  - input_series:
      - {series: 'finishd_stage_problem{instance="bad", stage="triage"}', values: 0x10 1x30}
      - {series: 'finishd_stage_problem{instance="bad", stage="publish"}', values: 0x10 1x30}
      - {series: 'finishd_stage_problem{instance="good", stage="triage"}', values: 0x10 1x2 0x28}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdJobLogsUnreadable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, stage: triage, severity: critical}
            exp_annotations:
              summary: "Job logs cannot be read, so most verdicts are unknown"
              description: "For private homes, install systemd/drop-ins/read-as-owner.conf. /healthz has the details."
      - alertname: FinishdStageProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, stage: publish, severity: critical}
            exp_annotations:
              summary: "The stage publish cannot do its job"
              description: "finishd status has the reason and the remedy."

  - input_series:
      - {series: 'finishd_source_partial{instance="bad", source="/home/**/*.log"}', values: 1x90}
      - {series: 'finishd_source_partial{instance="good", source="/home/**/*.log"}', values: 1x50 0x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdSourcePartlyRead
        eval_time: 80m
        exp_alerts:
          - exp_labels: {instance: bad, source: "/home/**/*.log", severity: warning}
            exp_annotations:
              summary: "Some files of /home/**/*.log cannot be read"
              description: "finishd status names one. Only their owners' endings are missed."

  - input_series:
      - {series: 'finishd_stage_alive{instance="bad", stage="triage"}', values: 1x10 0x30}
      - {series: 'finishd_stage_alive{instance="good", stage="triage"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdStageStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, stage: triage, severity: critical}
            exp_annotations:
              summary: "The stage triage is stuck"
              description: "Look for a hung filesystem under the logs or the state folder."

  - input_series:
      - {series: 'finishd_stage_failures{instance="bad", stage="publish"}', values: 0+6x40}
      - {series: 'finishd_stage_failures{instance="good", stage="publish"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdStageFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, stage: publish, severity: critical}
            exp_annotations:
              summary: "The stage publish keeps failing"
              description: "finishd status has the error; a full disk is the usual cause."

  - input_series:
      - {series: 'finishd_store_up{instance="bad"}', values: 1x10 0x30}
      - {series: 'finishd_store_up{instance="good"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdStoreUnreadable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "The store cannot be read"
              description: "Run finishd doctor."

  - input_series:
      - {series: 'finishd_source_up{instance="bad", source="/logs/jobcomp.log"}', values: 1x10 0x30}
      - {series: 'finishd_source_up{instance="good", source="/logs/jobcomp.log"}', values: 1x25 0x2 1x13}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdSourceUnreadable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, source: /logs/jobcomp.log, severity: critical}
            exp_annotations:
              summary: "/logs/jobcomp.log cannot be read"
              description: "Run finishd doctor as the daemon's account."

  - input_series:
      - {series: 'finishd_source_unread_bytes{instance="bad", source="/logs/jobcomp.log"}', values: 0+2000000x40}
      - {series: 'finishd_source_unread_bytes{instance="good", source="/logs/jobcomp.log"}', values: 5000x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdSourceBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, source: /logs/jobcomp.log, severity: warning}
            exp_annotations:
              summary: "finishd is behind on /logs/jobcomp.log"
              description: "This is normal while an old log is read for the first time."

  - input_series:
      - {series: 'finishd_sacct_behind_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'finishd_sacct_behind_seconds{instance="good"}', values: 30x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdSacctBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "finishd is behind slurmdbd"
              description: "Jobs that end now may be purged before they can be restarted. Check slurmdbd."

  - input_series:
      - {series: 'finishd_broker_up{instance="bad", link="publisher"}', values: 1x10 0x30}
      - {series: 'finishd_broker_up{instance="good", link="publisher"}', values: 1x27 0x2 1x11}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdBrokerUnavailable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, link: publisher, severity: critical}
            exp_annotations:
              summary: "The publisher cannot use RabbitMQ"
              description: "finishd status has the reason. Messages wait in the store meanwhile."

  - input_series:
      - {series: 'finishd_backlog_age_seconds{instance="bad", stage="triage"}', values: 0+60x40}
      - {series: 'finishd_backlog_age_seconds{instance="good", stage="triage"}', values: 20x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdBacklogOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, stage: triage, severity: warning}
            exp_annotations:
              summary: "Messages wait long for triage"
              description: "Endings older than restart.max_age_s are not restarted. See finishd status."

  - input_series:
      - {series: 'finishd_set_aside{instance="bad", kind="gap"}', values: 0x10 1x30}
      - {series: 'finishd_set_aside{instance="good", kind="gap"}', values: 3x10 2x30}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdGap
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, kind: gap, severity: critical}
            exp_annotations:
              summary: "Records vanished before they were read"
              description: "See finishd status --set-aside, and keep more archives of the log."

  - input_series:
      - {series: 'finishd_set_aside{instance="bad", kind="malformed"}', values: 0x10 4x30}
      - {series: 'finishd_set_aside{instance="good", kind="malformed"}', values: 4x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdMalformedRecords
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, kind: malformed, severity: warning}
            exp_annotations:
              summary: "Records could not be understood"
              description: "See finishd status --set-aside."

  - input_series:
      - {series: 'finishd_breakers_open{instance="bad"}', values: 0x25 1x15}
      - {series: 'finishd_breakers_open{instance="good"}', values: 0x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdBreakerOpen
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "A storm of restarts has opened the breaker"
              description: "Find the common cause with finishd jobs --failed, then run finishd resume."

  - input_series:
      - {series: 'finishd_decisions_total{instance="bad", decision="failed"}', values: 0x20 1x20}
      - {series: 'finishd_decisions_total{instance="good", decision="failed"}', values: 2x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdRestartsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, decision: failed, severity: warning}
            exp_annotations:
              summary: "The scheduler did not take a restart"
              description: "See finishd jobs --decision failed; the usual cause is missing rights."

  - input_series:
      - {series: 'finishd_restarts_paused{instance="bad"}', values: 1x1500}
      - {series: 'finishd_restarts_paused{instance="good"}', values: 1x600 0x900}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdPausedForLong
        eval_time: 1450m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Restarts have been paused for a day"
              description: "finishd status says by whom. Run finishd resume."

  - input_series:
      - {series: 'finishd_reload_refused{instance="bad"}', values: 0x10 1x30}
      - {series: 'finishd_reload_refused{instance="good"}', values: 0x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdReloadRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "The config or the rules are bad, and the next start will fail"
              description: "Run finishd doctor, correct the file and reload."

  - input_series:
      - {series: 'finishd_llm_failures_total{instance="bad"}', values: 0+1x40}
      - {series: 'finishd_llm_failures_total{instance="good"}', values: 0x20 1x20}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdModelFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "The model does not answer"
              description: "Failures that no rule knows are unknown meanwhile. Run finishd doctor."

  - input_series:
      - {series: 'finishd_store_free_bytes{instance="bad"}', values: 500000000x40}
      - {series: 'finishd_store_free_bytes{instance="good"}', values: 5000000000x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdDiskLow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "The state folder's disk is nearly full"
              description: "Make room, or lower retention_days."

  - input_series:
      - {series: 'finishd_incidents_open{instance="bad", kind="outage"}', values: 0x20 1x20}
      - {series: 'finishd_incidents_open{instance="good", kind="node"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdOutage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, kind: outage, severity: critical}
            exp_annotations:
              summary: "Jobs of several users fail alike on many nodes"
              description: "finishd incidents has the cause and examples. Jobs that have opted in wait for its end."

  - input_series:
      - {series: 'finishd_bad_node{instance="bad", node="gpu07", status="suspect"}', values: 1x40}
      - {series: 'finishd_bad_node{instance="good", node="gpu08", status="suspect"}', values: 1x15 stale}
      - {series: 'finishd_bad_node{instance="good", node="gpu09", status="out"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdBadNode
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, node: gpu07, status: suspect, severity: warning}
            exp_annotations:
              summary: "Failures follow the node gpu07"
              description: "finishd nodes has the evidence, and says why it is not drained."

  - input_series:
      - {series: 'finishd_bad_node{instance="bad", node="gpu07", status="drained"}', values: 1x40}
      - {series: 'finishd_bad_node{instance="good", node="gpu08", status="out"}', values: 1x40}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdNodeDrained
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, node: gpu07, status: drained, severity: warning}
            exp_annotations:
              summary: "finishd has drained the node gpu07"
              description: "finishd nodes has the evidence. It stays out until a person or the health check returns it."

  - input_series:
      - {series: 'finishd_jobs_waiting{instance="bad", waits_for="outage"}', values: 60x140}
      - {series: 'finishd_jobs_waiting{instance="good", waits_for="outage"}', values: 60x100 0x40}
      - {series: 'finishd_jobs_waiting{instance="good", waits_for="paused"}', values: 5x140}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdJobsWaitLong
        eval_time: 130m
        exp_alerts:
          - exp_labels: {instance: bad, waits_for: outage, severity: warning}
            exp_annotations:
              summary: "Jobs have been waiting for two hours (outage)"
              description: "See finishd status. finishd incidents close ends an outage, and finishd retry lets jobs go."

  - input_series:
      - {series: 'finishd_stage_warning{instance="bad", stage="alerts"}', values: 1x80}
      - {series: 'finishd_stage_warning{instance="good", stage="alerts"}', values: 1x30 0x50}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdAlertsNotPublished
        eval_time: 70m
        exp_alerts:
          - exp_labels: {instance: bad, stage: alerts, severity: warning}
            exp_annotations:
              summary: "The broker does not take incidents and revised verdicts"
              description: "All other messages flow. finishd doctor says what to import."

  - input_series:
      - {series: 'finishd_incidents_open{instance="bad", kind="silence"}', values: 1x40}
      - {series: 'finishd_incidents_open{instance="good", kind="silence"}', values: 0x37 1x3}
      - {series: 'finishd_stalled_gpus{instance="bad"}', values: 64x40}
      - {series: 'finishd_stalled_gpus{instance="good"}', values: 64x20 1x20}
    interval: 1m
    alert_rule_test:
      - alertname: FinishdJobsSilent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, kind: silence, severity: warning}
            exp_annotations:
              summary: "Many running jobs have fallen silent together"
              description: "Check the filesystems and the network. finishd incidents has the users and nodes."
      - alertname: FinishdGpusStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Jobs that make no progress hold 64 GPUs"
              description: "finishd running names them, and says why they are not stopped."
