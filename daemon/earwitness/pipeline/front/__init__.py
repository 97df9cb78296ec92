"""First: samples to blocks, and blocks to frames."""
