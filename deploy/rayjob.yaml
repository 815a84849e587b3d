# One run of the twin on a Ray cluster that KubeRay makes for it. See docs/cluster.md.
# The claim `twin` must be ReadWriteMany, writable by user 1000, and hold the wheel and study.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: twin
spec:
  entrypoint: twin run /data/study.yaml --ray auto --out /data/runs/study
  # A hybrid run computes where the command runs. This moves the command from the head to a worker.
  # entrypointNumCpus: 1
  runtimeEnvYAML: |
    pip:
      - /data/mrc_twin-0.1.0-py3-none-any.whl
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: rayproject/ray:2.61.0-py311
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              # A checkpoint passes through the command's memory, and takes three times the shards.
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "2", memory: 16Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: twin}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: rayproject/ray:2.61.0-py311
                # KubeRay tells Ray and its autoscaler these limits.
                resources:
                  requests: {cpu: "8", memory: 32Gi}
                  limits: {cpu: "8", memory: 32Gi}
                volumeMounts:
                  - {name: data, mountPath: /data, readOnly: true}
            volumes:
              - name: data
                persistentVolumeClaim: {claimName: twin}
