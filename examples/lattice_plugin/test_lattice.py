import posteriori as po
from posteriori.testing import parametrize_with_checks


def test_it_is_found_by_name():
    assert po.available_methods()["lattice"].origin == "posteriori-lattice"


@parametrize_with_checks(["lattice"])
def test_it_conforms(check):
    check()
