"""fuser-opt answers damaged IR with a diagnostic. FUSER_TEST_MUTANTS says how many to try."""

import os

from tests.campaigns.mutated_ir import try_mutant

MUTANTS = int(os.environ.get("FUSER_TEST_MUTANTS", 60))


def test_mutants_get_a_result_or_a_diagnostic(tmp_path):
    refused = sum(bool(try_mutant(seed, tmp_path)) for seed in range(MUTANTS))
    assert 0 < refused < MUTANTS
