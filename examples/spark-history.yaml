# Two replicas serve the event logs on a claim, and one more deletes those that are older than 30 days.
apiVersion: rollcall.dev/v1alpha1
kind: SparkHistoryServer
metadata:
  name: history
spec:
  image: apache/spark:4.1.2
  logDirectory:
    persistentVolumeClaim: {claimName: spark-events, path: logs}
  sparkConf:
    spark.history.fs.cleaner.maxAge: 30d
  roleGroups:
    readers:
      replicas: 2
      resources:
        requests: {cpu: 0.5}
        limits: {memory: 2Gi}
    cleaner:
      cleaner: true
