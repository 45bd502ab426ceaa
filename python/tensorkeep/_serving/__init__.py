"""The load format "tensorkeep" of vLLM and SGLang, which find it by their entry points."""

LOAD_FORMAT = "tensorkeep"


def unsupported(package: str, cause: object) -> RuntimeError:
    """Return the error for a release whose internals are not those that the plug-in knows."""
    return RuntimeError(
        f"--load-format {LOAD_FORMAT} does not work with this release of {package}: {cause}. "
        "Upgrade tensorkeep, or choose another load format"
    )
