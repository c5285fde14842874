"""Errors that a user can act on. The command line prints them as one line, with no traceback."""


class VedetteError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class InputError(VedetteError, ValueError):
    """A frame, file, data set or setting is not what was expected."""


class BundleError(VedetteError):
    """A bundle is missing, damaged, uncalibrated or from a newer release."""


class BackendUnavailableError(VedetteError):
    """A backend's library, driver or device is absent or too old."""


class EngineError(VedetteError):
    """An engine failed to build, load or run, or disagrees with the bundle's reference outputs."""


class TransportError(VedetteError):
    """A socket could not be opened, or a server did not answer."""
