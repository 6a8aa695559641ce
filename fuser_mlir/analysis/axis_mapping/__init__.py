"""Decides which axes correspond. Propagation, inlining, storage and `idm` all ask here.

`operand_map.py` holds the one rule: an op's root domain turns an axis of its result into a term
over the axes of an operand. `modes.py` compares two terms of one tensor by their normal forms.
The other files apply these two along a path (`read_map.py`), along a tree (`spanning_tree.py`) or
along all edges at once (`axis_graph.py`). Only the last has state, and a compile never builds it.
"""
