apiVersion: v2
name: convserve
description: An inference server for ONNX convolutional networks
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
