"""Random networks, built and run in the real CNTK: `python -m tests.cntk.random_networks --count 300`."""

from tests.cntk.real import as_fixture, call
from tests.support.fixtures import survey_main


def make_fixtures(seeds):
    return [as_fixture(fields) for fields in call("random_networks", {"seeds": list(seeds)})]


if __name__ == "__main__":
    survey_main(make_fixtures)
