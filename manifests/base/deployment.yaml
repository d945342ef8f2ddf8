apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollcall
  namespace: rollcall-system
  labels:
    app.kubernetes.io/name: rollcall
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcall
      annotations:
        agent-image: rollcall
    spec:
      serviceAccountName: rollcall
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No group can start without Rollcall, so its pods must not be preempted to make room for one.
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rollcall
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rollcall
          image: rollcall
          args:
            - serve
            - --listen=[::]:9443
            - --admin-listen=[::]:8081
            - --cert-dir=/etc/rollcall/tls
            - --log-format=json
          ports:
            - {name: https, containerPort: 9443}
            - {name: admin, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          # From docs/dev/performance.md. There is no CPU limit: throttling would delay every pod.
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/rollcall/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: rollcall-tls}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rollcall
  namespace: rollcall-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
