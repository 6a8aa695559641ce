"""Writes into each gather and scatter the line that it came from.

Locations are otherwise no part of a program, but a kernel has to name the line of a bad index.
"""

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.fuser import GatherOp, ScatterIntoOp, ScatterOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import index_site, location_of


def locate_index_sites(module: ModuleOp) -> None:
    for op in ops_within(module, (GatherOp, ScatterOp, ScatterIntoOp)):
        site = index_site(op)
        if site.location is None and (place := location_of(op)):
            # A file's name need not be valid Unicode, as the text of an attribute must be.
            file = place.file.encode(errors="replace").decode()
            op.update(site=site._replace(location=place._replace(file=file)))
