resources: [pipeline.yaml]
