"""The HTTP server. An ONNX export carries this package, so it imports nothing that trains."""
