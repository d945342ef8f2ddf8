# Each pod finds its group's current members in /etc/rollcall/ranks.json.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rank-table
  labels:
    rollcall.dev/template: "true"
data:
  ranks.json: |
    {
      "complete": {{ complete | tojson }},
      "hosts": [
        {%- for member in members %}
        {"rank": {{ member.index }}, "ip": {{ member.ip | default(none) | tojson }}, "devices": {{ member.slots }}}
        {{- "," if not loop.last }}
        {%- endfor %}
      ]
    }
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: ranked
spec:
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      metadata:
        annotations:
          rollcall.dev/files: rank-table
          rollcall.dev/slots: "8"
      spec:
        containers:
          - name: main
            image: example.com/model-server:1
            args: [--rank-table=/etc/rollcall/ranks.json]
