import pytest
from msgspec.structs import replace

from clew.core.errors import ConflictError
from tests.core.world import ALICE


def test_a_retry_may_write_no_queue_as_default_but_may_not_name_another(world):
    first = world.submission()
    application_id = world.do(first, ALICE)

    assert world.do(replace(first, spec=replace(first.spec, queue="default")), ALICE) == application_id
    with pytest.raises(ConflictError, match="already used for a different submission"):
        world.do(replace(first, spec=replace(first.spec, queue="prod")), ALICE)
