# A head, and GPU workers that scale from zero. Set the image, then:
#   kubectl create secret generic cxr-ray-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f cluster/kuberay.yaml
#   kubectl port-forward service/cxr-head-svc 8265
# The optional secret cxr-storage holds the variables for object storage, such as AWS_ACCESS_KEY_ID.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cxr
spec:
  rayVersion: "2.61.0"  # the image's RAY_VERSION
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2  # which tells jobs what nodes it can bring up
    idleTimeoutSeconds: 300
    env: &token
      - {name: RAY_AUTH_MODE, value: token}
      - name: RAY_AUTH_TOKEN
        valueFrom:
          secretKeyRef: {name: cxr-ray-token, key: token}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # the head runs the driver, and no trials
    template:
      spec:
        containers:
          - name: head
            image: &image registry.example.org/cxr-orchestrator:TAG
            env: *token
            envFrom: &storage
              - secretRef: {name: cxr-storage, optional: true}
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              env: *token
              envFrom: *storage
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
