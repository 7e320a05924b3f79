# serving-runtime-http.yaml with the CUDA image and one GPU. A service may ask for more GPUs.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: convserve-http-cuda
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # Only for those who name it, since it runs only convolutional networks.
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      # Where you pushed the image that the Dockerfile builds.
      image: convserve:0.1.0-cuda
      args:
        - serve
        - --model-repository=/mnt/models
        - --host=0.0.0.0
        # KServe sends requests here when a container lists no port.
        - --http-port=8080
        - --grpc-port=8001
        - --metrics-port=8002
        - --spill-dir=/var/tmp
        - --strict-readiness=true
        - --log-format=json
        - --devices=cuda
      env:
        # Keep it equal to the ephemeral-storage request: the kubelet does not count spill files.
        # It is not a flag, so that a service can still give --max-spill-bytes.
        - {name: CONVSERVE_MAX_SPILL_BYTES, value: 10Gi}
      readinessProbe:
        httpGet: {port: 8080, path: /v2/health/ready}
      livenessProbe:
        httpGet: {port: 8080, path: /v2/health/live}
        timeoutSeconds: 5
        # Also covers the time that GPUs take to open.
        failureThreshold: 12
      resources:
        requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 10Gi}
        limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: "1"}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: spill, mountPath: /var/tmp}
  volumes:
    - {name: spill, emptyDir: {}}
