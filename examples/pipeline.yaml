# Jenkins, with a home that outlives its pod. It starts once the Secret github-token is in rollcall-pipeline.
apiVersion: rollcall.dev/v1alpha1
kind: ClusterPipeline
metadata:
  name: cluster
spec:
  deploy: true
  storage: 10Gi
  github:
    host: github.com
    credentialsSecret: github-token
