apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: denoise
spec:
  predictor:
    model:
      # Or convserve-cuda, for a GPU. For HTTP, convserve-http or convserve-http-cuda.
      runtime: convserve
      modelFormat: {name: onnx}
      # For HTTP, v2.
      protocolVersion: grpc-v2
      # A model repository: this folder holds denoise/1/model.onnx.
      storageUri: pvc://models/repository
