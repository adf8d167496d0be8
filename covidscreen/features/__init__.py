"""Backbones, inference engines, the shard job and the Zarr store."""
