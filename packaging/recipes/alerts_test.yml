# promtool test rules alerts_test.yml
# Each alert must wait its time, and then fire for the instance "bad" alone.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tunneld",instance="bad"}', values: 0x10}
      - {series: 'up{job="tunneld",instance="restarted"}', values: 0 0 1x8}
    alert_rule_test:
      - {alertname: TunneldUnreachable, eval_time: 4m}
      - alertname: TunneldUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: critical}
            exp_annotations:
              summary: "bad does not answer. Look at `journalctl -u tunneld` there."

  - interval: 1m
    input_series:
      - {series: 'tunneld_up{job="tunneld",instance="bad"}', values: 0x10}
      - {series: 'tunneld_up{job="tunneld",instance="restarted"}', values: 0 0 1x8}
    alert_rule_test:
      - {alertname: TunneldDown, eval_time: 4m}
      - alertname: TunneldDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: critical}
            exp_annotations:
              summary: "The tunnel of bad is down. `tunneld status` there says why."

  - interval: 1m
    input_series:
      - {series: 'tunneld_up{job="tunneld",instance="bad"}', values: 1x10}
      - {series: 'tunneld_ready{job="tunneld",instance="bad"}', values: 0x10}
      - {series: 'tunneld_up{job="tunneld",instance="down"}', values: 0x10}
      - {series: 'tunneld_ready{job="tunneld",instance="down"}', values: 0x10}
    alert_rule_test:
      - {alertname: TunneldNotReady, eval_time: 4m}
      - alertname: TunneldNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: critical}
            exp_annotations:
              summary: "The tunnel of bad is up, but not ready. `tunneld status` there says why."

  - interval: 1m
    input_series:
      - {series: 'tunneld_servers{job="tunneld",instance="bad"}', values: 1x10}
      - {series: 'tunneld_servers_connected{job="tunneld",instance="bad",transport="udp"}', values: 0x10}
      - {series: 'tunneld_servers{job="tunneld",instance="tcp-only"}', values: 1x10}
      - {series: 'tunneld_servers_connected{job="tunneld",instance="tcp-only",transport="udp"}', values: 0x10}
      - {series: 'tunneld_servers_connected{job="tunneld",instance="tcp-only",transport="tcp"}', values: 1x10}
      - {series: 'tunneld_servers{job="tunneld",instance="direct"}', values: 0x10}
      - {series: 'tunneld_servers_connected{job="tunneld",instance="direct",transport="udp"}', values: 0x10}
    alert_rule_test:
      - {alertname: TunneldNoRendezvous, eval_time: 4m}
      - alertname: TunneldNoRendezvous
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: warning}
            exp_annotations:
              summary: "bad reaches no rendezvous. Run `tunneld doctor` there."

  - interval: 1m
    input_series:
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="bad",layer="relay",reason="queue_full"}', values: 0+600x20}
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="one-burst",layer="relay",reason="queue_full"}', values: 0 9000x19}
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="filtering",layer="filter",reason="no_rule"}', values: 0+600x20}
    alert_rule_test:
      - {alertname: TunneldOverloaded, eval_time: 10m}
      - alertname: TunneldOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: warning}
            exp_annotations:
              summary: "bad keeps dropping packets at full queues."

  - interval: 1m
    input_series:
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="bad",layer="relay",reason="rate_limit"}', values: 0+600x20}
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="one-burst",layer="relay",reason="rate_limit"}', values: 0 9000x19}
    alert_rule_test:
      - {alertname: TunneldRelayLimited, eval_time: 10m}
      - alertname: TunneldRelayLimited
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: warning}
            exp_annotations:
              summary: "The relay on bad keeps dropping packets that are over --relay-limit."

  - interval: 1m
    input_series:
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="bad",layer="tunnel",reason="forged_source"}', values: 0x4 1x5}
      - {series: 'tunneld_dropped_packets_total{job="tunneld",instance="long-ago",layer="tunnel",reason="forged_source"}', values: 7x10}
    alert_rule_test:
      - {alertname: TunneldForgedSource, eval_time: 4m}
      - alertname: TunneldForgedSource
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tunneld, instance: bad, severity: warning}
            exp_annotations:
              summary: "A member sent bad packets from an address that is not its own."
