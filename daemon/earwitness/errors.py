"""Every refusal. A message is one line that names the cause and, where there is one, the remedy."""


class EarwitnessError(Exception):
    """The base of all refusals."""


class AudioError(EarwitnessError):
    """Audio that is missing, unreadable or not valid samples."""


class MislabelError(AudioError):
    """A recording whose bytes are not in the format that its header or name gives."""


class TalkersError(AudioError):
    """A recording with different talkers on its channels, of which none was chosen."""


class ConfigError(EarwitnessError):
    """A setting that cannot be used."""


class DaemonError(EarwitnessError):
    """The daemon cannot start, does not answer, or refused a request."""


class DataError(EarwitnessError):
    """A corpus, list or sheet that cannot be used."""


class DeviceError(EarwitnessError):
    """A microphone that cannot be opened."""


class EnrolmentError(EarwitnessError):
    """An enrolment that was refused. Nothing was stored."""


class ModelError(EarwitnessError):
    """A background model or calibration that cannot be used."""


class StoreError(EarwitnessError):
    """A store or export file that cannot be read or written."""


class StreamError(EarwitnessError):
    """A stream that is closed, unknown or past a limit."""


class UnknownSpeakerError(EarwitnessError):
    """A name that is not enrolled."""
