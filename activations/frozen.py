"""The base of all settings."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Settings that cannot change, and that refuse a misspelt key."""

    model_config = ConfigDict(frozen=True, extra="forbid")
