"""Keeping job keys out of the log. Whoever has one can read and write the job's files in Galaxy."""

import re

_KEY = re.compile(r"(?i)(job_key(?:=|%3D))([^\s&'\"%,\])]+)")
# All of a query goes: Galaxy may redirect a download to a URL that is signed in its own way.
_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\",\])]*")
_PASSWORD = re.compile(r"://[^/\s@]+@")
_HIDDEN = "[hidden]"


class Redactor:
    """Hides the keys that *launch_config* holds wherever they appear, and any other in a URL."""

    def __init__(self, launch_config: object) -> None:
        self._keys = {key for _, key in _KEY.findall(str(launch_config))}

    def __call__(self, text: str) -> str:
        text = _PASSWORD.sub(f"://{_HIDDEN}@", _QUERY.sub(f"?{_HIDDEN}", self.name(text)))
        return _KEY.sub(rf"\1{_HIDDEN}", text)

    def name(self, text: str) -> str:
        """Hide only the known keys, so that two files keep two names."""
        for key in self._keys:
            text = text.replace(key, "HIDDEN")
        return text.encode(errors="backslashreplace").decode()
