from dataclasses import replace

import pytest

from fuser_mlir.dialects.fuser.domain_attr import decode, encode
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.axes.rfactor import rfactor
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.errors import FuserError

MESH = Mesh.of([[0, 1, 2], [3, 4, 5]])


def test_the_last_axis_of_a_mesh_is_x():
    assert (MESH.coordinate(5, -2), MESH.coordinate(5, -1)) == (1, 2)
    assert MESH.lines(-1) == [(0, 1, 2), (3, 4, 5)]
    assert MESH.lines(-2) == [(0, 3), (1, 4), (2, 5)]


@pytest.mark.parametrize(
    "devices, problem",
    [
        ([], "one or more"),
        ([0, -1], "from 0 up"),
        ([0.0], "device numbers"),
        ([0, 0], "twice"),
        ([[0], [1, 2]], "differ in length"),
        ([[[[0]]]], "1 to 3 axes"),
    ],
)
def test_invalid_meshes_are_refused(devices, problem):
    with pytest.raises(FuserError, match=problem):
        Mesh.of(devices)


def test_the_attribute_replay_and_rfactor_keep_the_mesh():
    logical = (Base(0, 4), Base(1, 6, IterType.REDUCTION))
    domain = replace(TensorDomain.of(logical), mesh=MESH).split(1, 2)
    assert decode(encode(domain), logical) == domain
    assert replay_domains(domain, TensorDomain.of(logical[:1])).mesh == MESH
    assert [part.mesh for part in rfactor(domain, [2])] == [MESH, MESH]
