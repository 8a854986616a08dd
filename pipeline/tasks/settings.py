"""The documented place of `Settings`, for programs that call `assets.factory.run`."""

from pipeline.run.context import Settings

__all__ = ["Settings"]
