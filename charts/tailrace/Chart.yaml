apiVersion: v2
name: tailrace
description: A Kubernetes operator for PostgreSQL change data capture
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [postgresql, cdc, iceberg, operator]
