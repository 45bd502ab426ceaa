"""Loading each rank's share, alone or together. See docs/ranks.md."""
