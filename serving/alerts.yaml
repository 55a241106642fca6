# A Prometheus rule for the embedded server's metrics. Name this file under `rule_files`.
groups:
  - name: tfdialog
    rules:
      - alert: AbstentionsAboveValidation
        expr: |
          sum by (model_name, version) (increase(tfdialog_abstentions_total[1h]))
            / (sum by (model_name, version) (increase(tfdialog_vacuity_count[1h])) >= 100)
            > max by (model_name, version) (tfdialog_validation_abstention_rate) + 0.1
        for: 15m
        annotations:
          summary: "{{ $labels.model_name }} abstains on {{ $value | humanizePercentage }} of its texts"
