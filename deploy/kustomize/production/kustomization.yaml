namespace: sales
resources: [../base]
patches:
  - patch: |
      apiVersion: tailrace.dev/v1alpha1
      kind: CdcPipeline
      metadata:
        name: sales
      spec:
        source:
          slot: {warnRetainedWal: 20Gi, maxRetainedWal: 200Gi}
        destination:
          iceberg: {warehouse: s3://lake/production}
        worker:
          serviceAccountName: lake-writer
          resources:
            requests: {cpu: 1, memory: 2Gi}
            limits: {memory: 2Gi}
