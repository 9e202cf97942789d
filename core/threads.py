"""How torch's threads wait for each other. Only deciderflow's own processes set this."""

import os

SPINS = 2000


def short_spins() -> dict[str, str]:
    """To set before torch is imported. Beside other work, a spinning thread keeps the core from one that it awaits."""
    return {} if os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} else {"GOMP_SPINCOUNT": str(SPINS)}
