"""The fixtures that `record.py` made."""

from tests.cntk.record import RECORDINGS
from tests.support.fixtures import load_fixtures

MODELS = {fixture.name: fixture for fixture in load_fixtures(RECORDINGS)}
UNUSUAL = MODELS.pop("unusual")
"""Many files, described in `worker/unusual.py`."""
