"""The kernels that find their own work on the device, in plain Triton.

The tuned kernels need a schedule, and so the position of every query. These kernels look up the
*list* of key tiles that belongs to their queries. So they can decode, skip padding, and attend to
blocks that were chosen at run time, all without the host. A list belongs to one row of a pattern's
tiles, or to one *query group*: the queries of one or several consecutive lists in `blocks`.

Here, a *token* is an index into q. A *position* is an index into the pattern, so it counts from the
start of the sample's span of keys. The kernels share these parameters:

- `queries`, `keys`, `values`, `outputs` and their gradients: what `operands.by_pointer` returns.
- `lse` and `deltas`: float32 [batch, query heads, queries].
- `tables`: a `ListTables`.
- `query_starts`, `spans` and `query_start`: the fields of a `Placement`.
- `list_count`: the lists of one head. `pattern_len`: the pattern's length, or 0 for chosen blocks.
- `TILING`: a `Tiling`.
"""
