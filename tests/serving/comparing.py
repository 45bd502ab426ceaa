"""What the tests compare the plug-in with."""

import functools
import json

from ranks import load

OURS = ("--load-format", "tensorkeep")


def ours_with(**options):
    return (*OURS, "--model-loader-extra-config", json.dumps(options))


def parameters_of(ranks):
    return [rank.parameters for rank in ranks]


@functools.cache
def default(model, *flags, **how):
    """Return each rank's parameters as the server's own loader leaves them."""
    loaded = load(model, *flags, **how)
    assert all(rank.parameters and not rank.devices for rank in loaded)
    return parameters_of(loaded)
