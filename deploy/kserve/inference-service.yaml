apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: denoise
spec:
  predictor:
    model:
      # Or convserve-cuda, for a GPU.
      runtime: convserve
      modelFormat: {name: onnx}
      protocolVersion: grpc-v2
      # A model repository: this folder holds denoise/1/model.onnx.
      storageUri: pvc://models/repository
