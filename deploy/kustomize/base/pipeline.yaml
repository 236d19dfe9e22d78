apiVersion: tailrace.dev/v1alpha1
kind: CdcPipeline
metadata:
  name: sales
spec:
  source:
    uri: postgresql://cdc@postgres/sales
    passwordSecretRef: {name: sales, key: password}
  tables:
    - pattern: 'public\..*'
  destination:
    iceberg:
      warehouse: s3://lake/staging
