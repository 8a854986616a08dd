"""The documented place of `Settings`, for programs that call `assets.factory.run`."""

from pipeline.run.context import DEMO_NOTICE, Settings

__all__ = ["DEMO_NOTICE", "Settings"]
