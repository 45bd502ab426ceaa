"""Nested training state as a safetensors file, for any framework. See docs/state.md."""
