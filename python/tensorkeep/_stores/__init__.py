"""fsspec's file systems as stores, behind python/native/stores.cpp. See docs/fsspec.md."""
