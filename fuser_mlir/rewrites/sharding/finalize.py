"""Makes the allocation domains of sharded tensors say what each device stores."""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.shardings import communication_of, logical_sharding, tensors
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import domain_of, set_domain
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.devices.sharding import finalized
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.sharding.reorder_axes import conforms, needed_orders
from fuser_mlir.rewrites.sharding.sharding_pass import ShardingPass


def check_layouts(function: FuncOp) -> None:
    for op in Subgraph.of(function).ops:
        if communication := communication_of(op):
            sides = (op.operands[0], op.result)
            if not all(map(conforms, sides, needed_orders(op, communication.along))):
                problem = f"the layouts do not suit its {communication.kind.value}"
                raise schedule_error(op.result, f"{problem}: run reorder-sharded-axes first")


@dataclass(frozen=True)
class FinalizeMultideviceDomainsPass(ShardingPass):
    """Apply DID splits to the allocation domains, and move DID loops to the front.

    A sharded output that declares no layout is row-major from here on.
    """

    name = "finalize-multidevice-domains"

    def rewrite(self, function: FuncOp, sizes: Sizes) -> None:
        for tensor in tensors(function):
            if logical_sharding(tensor):
                set_domain(tensor, finalized(domain_of(tensor)))
        check_layouts(function)
