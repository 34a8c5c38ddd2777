import numpy as np
import pandas as pd

from rarecast.models.hmm.data.slots import SLOTS, slots_of


def slots(*names):
    return slots_of(pd.DataFrame({"name": names})).tolist()


def test_spellings_of_one_name_share_a_slot():
    assert slots(7) * 3 == slots(7.0) + slots("7.0", "\uff17")
    assert len(set(slots("O'Neil-Smith", "o\u2019neil\u2013smith", "O\u02bcNEIL-SMITH"))) == 1


def test_slots_are_those_by_which_saved_checkpoints_were_divided():
    assert slots("ann", "4400000001", "Zo\u00eb") == [60252, 62231, 3897]


def test_consecutive_numbers_spread_evenly():
    counts = np.bincount(np.array(slots(*range(64_000))) * 64 // SLOTS)
    assert np.abs(counts - 1000).max() < 5 * np.sqrt(1000)
