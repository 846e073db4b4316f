"""Triton kernels. Each is a torch operator, which `torch.compile` and CUDA graphs take as it is.

Triton's compiler evaluates a kernel's annotations, and knows only its own types.
"""
