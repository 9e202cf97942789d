"""The hashes that let the gate leave out a test row when a model learnt a near-duplicate of it."""

import numpy as np

from deciderflow.core.artifacts.row_keys import RowKeys
from deciderflow.core.data.identity import group_hash
from deciderflow.stages.prepare_data.near_duplicates import Keys
from deciderflow.stages.prepare_data.splits import TEST, Assignment


def row_keys(assignment: Assignment) -> RowKeys:
    places, groups, families = assignment.places, assignment.groups, assignment.families
    wordings = (families.sketches.templates, families.sketches.messages)
    learnt, tested, aside = places < TEST, np.flatnonzero(places == TEST), np.flatnonzero(places > TEST)
    # A record bears the name of its unit, so its own group would be lost.
    own = np.concatenate([_stored(groups[learnt & (groups != assignment.units)]), *(keys[learnt] for keys in wordings)])
    twins = families.repeated(aside, tested)
    rows, twins = np.append(tested, aside[twins >= 0]), np.append(tested, twins[twins >= 0])
    keys = [_stored(assignment.states[rows]), _stored(groups[rows]), *(keys[rows] for keys in wordings)]
    return RowKeys(
        learnt=np.unique(own[own > 0]),
        test_families=families.firsts[tested],
        keys=np.concatenate(keys),
        families=np.tile(families.firsts[twins], len(keys)),
    )


def _stored(groups: Keys) -> Keys:
    return np.array([group_hash(f"{group:016x}") for group in groups.tolist()], np.uint64)
