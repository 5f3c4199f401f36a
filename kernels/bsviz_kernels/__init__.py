"""Block-sparse flash attention in Triton. `bsviz.attention` is the supported way in.

tiles -> schedule -> plan need numpy alone; launch and the kernels need torch and triton.
"""
