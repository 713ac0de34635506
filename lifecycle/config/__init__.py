"""Files to policies, and back."""

from lifecycle.config.builtin import BUILTIN_TEXT, builtin_policy
from lifecycle.config.load import Located, load_located, load_policy
from lifecycle.config.write import policy_to_toml

__all__ = [
    "BUILTIN_TEXT",
    "Located",
    "builtin_policy",
    "load_located",
    "load_policy",
    "policy_to_toml",
]
