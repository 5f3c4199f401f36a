"""`bsviz bench --loops`: steps of decoding and training loops, each beside its peers.

`cases` and `tables` can be imported without torch.
"""
