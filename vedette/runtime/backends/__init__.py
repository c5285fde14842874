"""Inference libraries behind one interface. Each builds engines from ONNX graphs and runs them."""
