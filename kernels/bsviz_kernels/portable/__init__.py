"""The kernels in plain Triton, for any CUDA card and for the interpreter.

The three attention kernels share these parameters:

- `queries`, `keys`, `values`, `outputs` and their gradients: [batch, heads, tokens, head size].
  The last size is HEAD_SIZE for queries and keys, and VALUE_SIZE for values and outputs.
- `lse`, `deltas` and `call_options.lse_grad`: float32 [batch, query heads, padded tokens].
- `slot_*`: float32 scratch memory for the partial results of split rows.
- `tasks`, `visits` and `masks`: the tables of a `Schedule`.
- `heads` counts the query heads, and `group_size` of them share one key head.
- `call_options` is the `Options` record. Triton reserves the name `options`.
- A task owns `TILE_M` tokens, and each of its visits reads `TILE_N` tokens.
- In the forward and dQ kernels, a task owns those tokens in `PACKED` consecutive query heads.
"""
