"""The open definition, which ops append to, and the script's calls that built it."""

from fuser_mlir.frontend.recording.calls import reports_errors
from fuser_mlir.frontend.recording.source_lines import attributed_to, user_location
from fuser_mlir.frontend.recording.state import (
    OPEN,
    Recording,
    caller,
    current,
    is_torch_call,
    is_traced,
)
from fuser_mlir.frontend.recording.tracer import BuilderCall, Caller

__all__ = [
    "OPEN",
    "BuilderCall",
    "Caller",
    "Recording",
    "attributed_to",
    "caller",
    "current",
    "is_torch_call",
    "is_traced",
    "reports_errors",
    "user_location",
]
