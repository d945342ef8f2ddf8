# A history server for event logs in S3, which is reachable from outside the cluster and requires a signed token.
# The image needs Spark 4 and hadoop-aws. First:
#
#   kubectl create secret generic s3-keys --from-literal=accessKey=... --from-literal=secretKey=...
#   kubectl create secret generic history-login \
#     --from-literal=spark.org.apache.spark.ui.JWSFilter.param.secretKey="$(openssl rand -hex 32)"
#
# A client sends "Authorization: Bearer TOKEN", with a JSON Web Token that is signed with HS256. Spark decodes the
# secretKey as Base64URL to get the signing key. The Service has no TLS, so put that in front of it.
apiVersion: rollcall.dev/v1alpha1
kind: SparkHistoryServer
metadata:
  name: history
spec:
  image: example.com/spark-with-s3:4.1.2
  logDirectory:
    s3: {bucket: spark, prefix: events/logs, credentialsSecret: s3-keys}
  serviceType: LoadBalancer
  sparkConf:
    spark.ui.filters: org.apache.spark.ui.JWSFilter
  sparkConfSecret: history-login
  roleGroups:
    default: {}
