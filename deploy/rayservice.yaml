# The explorer. Needs KubeRay 1.6 or later, and an image with the `serve` extra. It has not been launched.
#   kubectl create secret generic raycap-explorer --from-literal=token=$(openssl rand -hex 24)
#   kubectl apply -f deploy/serviceaccount.yaml -f deploy/rayservice.yaml
#   kubectl port-forward service/raycap-explorer-serve-svc 8000
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raycap-explorer
spec:
  serveConfigV2: |
    applications:
      - name: explorer
        import_path: raycap.web.deployments:build
        args:
          device: gpu
          history: /history/explorer.sqlite
          allow_host: [raycap-explorer-serve-svc]
          runs: []  # such as s3://YOUR-BUCKET/results/text-study
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: raycap  # with the bucket's policy
          containers:
            - name: head
              image: &image REGISTRY/raycap:0.1.0
              env:
                - &token
                  name: RAYCAP_SERVE_TOKEN
                  valueFrom: {secretKeyRef: {name: raycap-explorer, key: token}}
                # Or the image would show it the node's GPUs, which are other pods'.
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              resources:
                limits: {cpu: "2", memory: 12Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              volumeMounts: [{name: history, mountPath: /history}]
          volumes: [{name: history, persistentVolumeClaim: {claimName: raycap-history}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: raycap
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: *image
                env: [*token]
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raycap-history
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
