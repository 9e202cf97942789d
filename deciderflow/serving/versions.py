from deciderflow.serving.server.launch import serve_model as serve_model
