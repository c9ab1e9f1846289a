# Prometheus rules for daemons and rendezvous servers that are scraped as the job "tunneld".
groups:
  - name: tunneld
    rules:
      - alert: TunneldUnreachable
        expr: up{job="tunneld"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Look at `journalctl -u tunneld` there."

      - alert: TunneldDown
        expr: tunneld_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The tunnel of {{ $labels.instance }} is down. `tunneld status` there says why."

      - alert: TunneldNotReady
        expr: tunneld_up == 1 and tunneld_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The tunnel of {{ $labels.instance }} is up, but not ready. `tunneld status` there says why."

      - alert: TunneldNoRendezvous
        expr: tunneld_servers > 0 and sum without (transport) (tunneld_servers_connected) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches no rendezvous. Run `tunneld doctor` there."

      - alert: TunneldOverloaded
        expr: sum without (layer, reason) (rate(tunneld_dropped_packets_total{reason=~".*_full"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping packets at full queues."

      - alert: TunneldRelayLimited
        expr: sum without (layer, reason) (rate(tunneld_dropped_packets_total{reason="rate_limit"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The relay on {{ $labels.instance }} keeps dropping packets that are over --relay-limit."

      - alert: TunneldForgedSource
        expr: sum without (layer, reason) (increase(tunneld_dropped_packets_total{reason="forged_source"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A member sent {{ $labels.instance }} packets from an address that is not its own."
