"""The kernels, for your own arrays."""
