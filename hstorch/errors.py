"""Errors that the user can mend. The commands print these without a traceback."""


class HstorchError(Exception):
    """The message names the cause and, where there is one, the mend."""


class SettingError(HstorchError, ValueError):
    """A setting has the wrong type or lies outside its limits."""


class ImageError(HstorchError, ValueError):
    """An image cannot be read, or an array is not an image."""


class FormatError(HstorchError, ValueError):
    """A model or an STP file is damaged, foreign or too new."""


class LearningError(HstorchError):
    """The images are too few, or nothing recurs in them."""
