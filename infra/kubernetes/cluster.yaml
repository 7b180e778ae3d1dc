# A RayCluster with one worker group per SKU, for KubeRay 1.6 or newer. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: gemm-farm
spec:
  # This must match the output of `ray --version` in the image.
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: gemm-farm-token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      dashboard-host: 0.0.0.0
    template:
      spec:
        containers:
          - name: head
            image: &image registry.example.com/gemm-farm:0.1.0
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            # This secret has FARM_STORE and the store's credentials. Only the head needs them.
            envFrom:
              - secretRef:
                  name: gemm-farm-store
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: jobs, mountPath: /jobs, readOnly: true}
        volumes:
          - name: jobs
            configMap:
              name: gemm-farm-jobs
  # A pod uses all the GPUs of a node, so `replicas` is the number of nodes. A run uses the nodes
  # that exist or that join later. It does not cause an autoscaler to add nodes.
  workerGroupSpecs:
    - groupName: h100
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec: &worker
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          # This gives the pod a PID 1 that reaps orphaned processes.
          shareProcessNamespace: true
          containers:
            - name: worker
              image: *image
              env:
                # With this variable, results name the machine instead of the pod.
                - name: FARM_HOST
                  valueFrom:
                    fieldRef:
                      fieldPath: spec.nodeName
              resources:
                limits: {cpu: "24", memory: 96Gi, nvidia.com/gpu: "8"}
    - groupName: a100
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {}
      template:
        spec:
          <<: *worker
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
