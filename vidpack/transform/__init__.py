"""From pictures to tensors, on the CPU or with CUDA."""
