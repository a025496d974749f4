# The nightly evaluation. Needs KubeRay 1.6 or later, with its RayCronJob feature gate on.
# It has not been launched.
#   kubectl create configmap raycap-specs --from-file=jobs/nightly.yaml
#   kubectl apply -f deploy/serviceaccount.yaml -f deploy/raycronjob.yaml
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: raycap-nightly
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    entrypoint: raycap nightly /specs/nightly.yaml
    shutdownAfterJobFinishes: true
    ttlSecondsAfterFinished: 300
    rayClusterSpec:
      rayVersion: "2.61.0"
      enableInTreeAutoscaling: true
      autoscalerOptions: {idleTimeoutSeconds: 300}
      authOptions: {mode: token}
      headGroupSpec:
        rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # so it runs no stage
        template:
          spec:
            serviceAccountName: raycap  # with the bucket's policy
            containers:
              - name: head
                image: &image REGISTRY/raycap:0.1.0
                # Or the image would show it the node's GPUs, which are other pods'.
                env: &no_gpu [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
                resources:
                  limits: {cpu: "2", memory: 12Gi}
                volumeMounts: [{name: specs, mountPath: /specs}]
            volumes: [{name: specs, configMap: {name: raycap-specs}}]
      workerGroupSpecs:
        - groupName: cpu
          minReplicas: 0
          maxReplicas: 4
          rayStartParams: {}
          template:
            spec:
              serviceAccountName: raycap
              containers:
                - name: worker
                  image: *image
                  env: *no_gpu
                  resources:
                    limits: {cpu: "14", memory: 24Gi}
        - groupName: gpu
          minReplicas: 0
          maxReplicas: 8
          rayStartParams: {}
          template:
            spec:
              serviceAccountName: raycap
              tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
              containers:
                - name: worker
                  image: *image
                  resources:
                    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
