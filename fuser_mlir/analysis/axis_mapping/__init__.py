"""Decides which axes correspond. Propagation, inlining, storage and `idm` all ask here.

`operand_map.py` holds the one rule: an op's root domain turns an axis of its result into a term
over the axes of an operand. `modes.py` compares two terms of one tensor by their normal forms. The
other files apply these two along a path (`read_map.py`), along a tree (`spanning_tree.py`) or along
all edges at once (`axis_graph.py`). Only the last has state, and a compile never builds it.

Where an operand does not vary along an axis, the term has a phantom: a broadcast of the same
extent. In a normal form, a reshape and its inverse cancel, merges associate, and resizes add up.
The permissive mode then drops broadcasts. The almost exact mode drops factors of 1, and joins
nested splits that divide.

- Inlining asks in the permissive mode, along the path from a consumer to what it reads.
- `transform_like` and the schedulers ask along a spanning tree from the reference, and step over
  resizes. `parallelize_like` and `inline_at` ask along that tree in the permissive mode.
- The layout of shared memory asks within one tensor, in the almost exact mode.
- `idm` asks along all edges. Its graph follows a term until reshapes have added 12 transforms to
  it, and follows 256 terms from each tensor. Beyond that, it still groups equal transforms of
  grouped axes.

Terms are immutable and the answers are cached. A new transform needs nothing here, because it is
compared as it is written. Any identity that it obeys goes into `domain/axes/canonical.py`, and its
inverse into `invert` in `domain/axes/root.py`.
"""
