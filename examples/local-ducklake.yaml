# Every table of a database, a second fresh, in a folder. It needs only PostgreSQL, with wal_level = logical.
#   tailrace run -f examples/local-ducklake.yaml
#   duckdb -c "ATTACH 'ducklake:sqlite:/tmp/lake/catalog.sqlite' AS lake; SHOW ALL TABLES"
apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  uri: postgresql://postgres:postgres@localhost/postgres
---
apiVersion: tailrace.dev/v1alpha1
kind: CdcPipeline
metadata:
  name: local
spec:
  source:
    uriSecretRef: {name: database, key: uri}
  tables:
    - pattern: '.*'
  destination:
    ducklake:
      dataPath: /tmp/lake/
  commitInterval: 1s
